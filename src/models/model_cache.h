#pragma once

#include <memory>
#include <vector>

#include "models/layer_groups.h"
#include "models/layers/forward_context.h"
#include "models/tensor_cache.h"

namespace outrider {

// The memory of the states that a model's blocks declare, which are numbered in the blocks' order.
class ModelCache {
 public:
  // Their heads must be of one shape, so that any block of the pool can serve any of them.
  ModelCache(Rank& rank, std::vector<PagedState> states, std::vector<TensorState> tensors, DType dtype);

  int states() const { return static_cast<int>(states_.size()); }
  // Until this, all are one group, which keeps every block. Returns each group's window, or zero if it has none that a
  // sequence of `longest` tokens can outgrow.
  std::vector<int> group_by_window(int longest);
  int groups() const { return static_cast<int>(groups_.windows.size()); }
  // A slot holds one position of one group, on all ranks.
  std::int64_t bytes_per_slot() const;
  // Of all the states, without the room that a group leaves unused. Few slots of a tensor are read, so it is left out.
  double bytes_per_token() const;

  void allocate(int slots);
  // Null on a rank that has none of the heads.
  KvCache* memory() const { return cache_.get(); }
  CachePlace place_of(int state) const;
  std::span<const PagedTensor> tensors() const { return tensors_.tensors(); }

 private:
  CacheShape shape_on(int rank) const;
  std::int64_t state_bytes_per_slot() const;

  Rank* rank_;
  std::vector<PagedState> states_;
  LayerGroups groups_;
  CacheShape shape_;
  std::unique_ptr<KvCache> cache_;
  TensorCache tensors_;
};

}  // namespace outrider
