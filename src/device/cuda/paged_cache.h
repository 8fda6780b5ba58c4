#pragma once

#include <cstdint>

#include "device/cuda/context.h"
#include "device/cuda/kernels/cache.h"

namespace outrider::cuda {

class PagedCache : public KvCache {
 public:
  // Needs the queue's turn.
  PagedCache(Queue& queue, const CacheShape& shape, int slots);
  // As Device::view_cache says.
  PagedCache(const PagedCache& whole, int first_head, const CacheShape& shape, const GpuTraits& gpu);

  static std::int64_t bytes_per_slot(const CacheShape& shape, const GpuTraits& gpu);

  CacheView layer(int index) const;
  const CacheView& all_layers() const { return all_; }

 private:
  int kv_heads_;
  CacheView all_;  // With the heads of every layer.
  Memory memory_;
};

}  // namespace outrider::cuda
