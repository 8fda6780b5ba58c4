#include "parallel/local_shards.h"

#include <iterator>
#include <utility>

#include "base/error.h"

namespace outrider::parallel {

void LocalShards::add(ObjectId id, Object object) {
  const std::scoped_lock lock(mutex_);
  objects_.emplace(id, std::move(object));
}

void LocalShards::release(ObjectId id) {
  const std::scoped_lock lock(mutex_);
  objects_.erase(id);
}

LocalShards::Object& LocalShards::find(ObjectId id) {
  const std::scoped_lock lock(mutex_);
  return objects_.at(id);
}

void LocalShards::add_buffer(const float* address, std::size_t floats) {
  const std::scoped_lock lock(mutex_);
  if (!is_first_) buffers_[address] = {floats};
}

void LocalShards::free_buffer(const float* address) {
  const std::scoped_lock lock(mutex_);
  buffers_.erase(address);
}

float* LocalShards::own(const float* address) {
  if (is_first_ || address == nullptr) return const_cast<float*>(address);
  const std::scoped_lock lock(mutex_);
  const auto after = buffers_.upper_bound(address);
  if (after != buffers_.begin()) {
    auto& [start, replica] = *std::prev(after);
    if (const auto offset = static_cast<std::size_t>(address - start); offset < replica.floats) {
      if (!replica.buffer) replica.buffer = device_.allocate(replica.floats);
      return replica.buffer.get() + offset;
    }
  }
  fail("an operation on all ranks was given memory that only the first has");
}

Rows LocalShards::own(Rows rows) {
  rows.data = rows.count > 0 && rows.width > 0 ? own(rows.data) : nullptr;
  return rows;
}

NormOp LocalShards::own(NormOp norm) {
  norm.weight = own(norm.weight);
  norm.bias = own(norm.bias);
  return norm;
}

std::optional<NormOp> LocalShards::own(const std::optional<NormOp>& norm) {
  return norm ? std::optional(own(*norm)) : std::nullopt;
}

}  // namespace outrider::parallel
