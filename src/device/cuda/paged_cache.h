#pragma once

#include <cstdint>
#include <span>

#include "device/cuda/context.h"
#include "device/cuda/kernels/cache.h"

namespace outrider::cuda {

class PagedCache : public KvCache {
 public:
  // Needs the queue's turn, as does `copy_slots`.
  PagedCache(Queue& queue, const CacheShape& shape, int slots);

  static std::int64_t bytes_per_slot(const CacheShape& shape);

  CacheView layer(int index) const;
  void copy_slots(Queue& queue, std::span<const SlotCopy> copies);

 private:
  int kv_heads_;
  CacheView all_;  // With the heads of every layer.
  Memory memory_;
};

}  // namespace outrider::cuda
