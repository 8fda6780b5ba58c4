#include "text/jinja/budget.h"

#include "text/jinja/error.h"

namespace outrider::jinja {

void Budget::spend(std::size_t steps) {
  if (current_ == nullptr) return;
  if (steps > current_->steps_left_) raise("the template ran for more than {} steps", kMaxSteps);
  current_->steps_left_ -= steps;
}

void Budget::check_room(std::size_t count, std::size_t size) {
  std::size_t bytes = 0;
  if (current_ != nullptr && (__builtin_mul_overflow(count, size, &bytes) || bytes > current_->bytes_left_)) {
    raise("the template needs more than {} MiB of memory", kMaxMemoryBytes >> 20);
  }
}

Budget::Level::Level() {
  if (current_ == nullptr) return;
  spend();
  if (current_->levels_left_ == 0) raise("the template's recursion is more than {} levels deep", kMaxRecursion);
  --current_->levels_left_;
}

Budget::Level::~Level() {
  if (current_ != nullptr) ++current_->levels_left_;
}

Budget::Lease::~Lease() {
  if (budget_ != nullptr) budget_->bytes_left_ += bytes_;
}

void Budget::Lease::grow(std::size_t bytes) {
  if (budget_ == nullptr) return;
  check_room(bytes);
  spend_on_bytes(bytes);
  budget_->bytes_left_ -= bytes;
  bytes_ += bytes;
}

}  // namespace outrider::jinja
