#include "parallel/holdings.h"

#include <iterator>
#include <utility>

#include "base/error.h"

namespace outrider::parallel {

void Holdings::add(ObjectId id, Object object) {
  const std::scoped_lock lock(mutex_);
  objects_.emplace(id, std::move(object));
}

void Holdings::release(ObjectId id) {
  const std::scoped_lock lock(mutex_);
  objects_.erase(id);
}

Holdings::Object& Holdings::find(ObjectId id) {
  const std::scoped_lock lock(mutex_);
  return objects_.at(id);
}

void Holdings::add_buffer(const float* address, std::size_t floats) {
  const std::scoped_lock lock(mutex_);
  if (!is_first_) buffers_[address] = {floats};
}

void Holdings::free_buffer(const float* address) {
  const std::scoped_lock lock(mutex_);
  buffers_.erase(address);
}

float* Holdings::own(const float* address) {
  if (is_first_ || address == nullptr) return const_cast<float*>(address);
  const std::scoped_lock lock(mutex_);
  const auto after = buffers_.upper_bound(address);
  if (after != buffers_.begin()) {
    auto& [start, twin] = *std::prev(after);
    if (const auto offset = static_cast<std::size_t>(address - start); offset < twin.floats) {
      if (!twin.buffer) twin.buffer = device_.allocate(twin.floats);
      return twin.buffer.get() + offset;
    }
  }
  fail("an operation on all ranks was given memory that only the first has");
}

Rows Holdings::own(Rows rows) {
  rows.data = rows.count > 0 && rows.width > 0 ? own(rows.data) : nullptr;
  return rows;
}

NormOp Holdings::own(NormOp norm) {
  norm.weight = own(norm.weight);
  norm.bias = own(norm.bias);
  return norm;
}

std::optional<NormOp> Holdings::own(const std::optional<NormOp>& norm) {
  return norm ? std::optional(own(*norm)) : std::nullopt;
}

}  // namespace outrider::parallel
