#pragma once

#include <memory>
#include <vector>

#include "models/layer_groups.h"
#include "models/layers/forward_context.h"
#include "models/tensor_cache.h"

namespace outrider {

// The memory of the states that a model's blocks declare, which are numbered in the blocks' order. A slot is a row of
// heads of one size. Each group of states divides that row in its own way, so any block of the pool can serve any
// group.
class ModelCache {
 public:
  // Latent states must all be of one shape.
  ModelCache(Rank& rank, std::vector<PagedState> states, std::vector<TensorState> tensors, DType dtype);

  int states() const { return static_cast<int>(states_.size()); }
  const PagedState& state(int index) const { return states_[index]; }
  // Makes every state's source one of `lender`, which must stay where it is. Then nothing is to be allocated.
  void borrow_from(const ModelCache& lender) { lender_ = &lender; }
  bool ends_with_shared_state() const { return !states_.empty() && states_.back().source; }
  // Until this, all are one group, which keeps every block. Returns each group's window, or zero if it has none that a
  // sequence of `longest` tokens can outgrow.
  std::vector<int> group_by_window(int longest);
  // After that: a stage's cache, with only these states and tensors, but the same windows for its groups.
  ModelCache part(parallel::Range states, parallel::Range tensors) const;
  int groups() const { return static_cast<int>(groups_.windows.size()); }
  // A slot holds one position of one group, on all ranks.
  std::int64_t bytes_per_slot() const;
  // What all the blocks together read of a token. Those with tensors read few, and count that themselves.
  double bytes_per_token() const;

  void allocate(int slots);
  // Null on a rank that has none of the heads.
  KvCache* memory() const { return cache_.get(); }
  CachePlace place_of(int state) const {
    return lender_ != nullptr ? lender_->place_of(states_[state].source.value()) : places_[state];
  }
  std::span<const PagedTensor> tensors() const { return tensors_.tensors(); }

  // A block's contents on this rank. `loader` may copy them beside steps that use other blocks.
  std::size_t block_bytes(int block_size) const;
  void read_block(Device& loader, int block_size, BlockBytes<std::byte> target) const;
  void write_block(Device& loader, int block_size, BlockBytes<const std::byte> source) const;

 private:
  // As one layer.
  CacheShape shape_on(int rank, int state) const;
  // Of the slot's heads.
  int heads_on(int rank, int state) const;
  CacheShape slot_on(int rank) const;
  void place_group(int group);
  bool owns_memory(int state) const { return !states_[state].source && !(states_[state].is_transient && state > 0); }
  int window_of(int state) const { return states_[state].window < longest_ ? states_[state].window : 0; }

  Rank* rank_;
  std::vector<PagedState> states_;
  DType dtype_;
  int head_dim_ = 1;  // Of the slot's heads.
  int latent_dim_ = 0;
  int longest_ = 0;
  LayerGroups groups_;  // Of the states that are not shared.
  std::unique_ptr<KvCache> cache_;
  std::vector<std::unique_ptr<KvCache>> views_;
  std::vector<CachePlace> places_;
  TensorCache tensors_;
  const ModelCache* lender_ = nullptr;
};

}  // namespace outrider
