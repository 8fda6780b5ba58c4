#pragma once

#include <span>
#include <vector>

#include "models/layers/forward_context.h"

namespace outrider {

// The memory of the paged tensors that a model's blocks declare, which are numbered in the blocks' order. Every rank
// has room for them all.
class TensorCache {
 public:
  TensorCache(Rank& rank, std::vector<TensorState> states);

  // Until this, all are in the first group. Adds to `windows` the groups that they need, for sequences of up to
  // `longest` tokens.
  void group_by_window(int longest, std::vector<int>& windows);
  // With only these tensors, in the same groups.
  TensorCache part(parallel::Range own) const;
  // On all ranks.
  std::int64_t bytes_per_slot() const { return std::int64_t{slot_bytes_} * rank_->count(); }

  void allocate(int slots);
  // On this rank. It has no width without tensors.
  Rows block(int index, int block_size) const;
  std::span<const PagedTensor> tensors() const { return tensors_; }

 private:
  Rank* rank_;
  std::vector<PagedTensor> tensors_;
  std::vector<int> windows_;
  int slot_bytes_ = 0;
  Buffer memory_;
};

}  // namespace outrider
