#include "models/model_cache.h"

#include <stdexcept>
#include <utility>

namespace outrider {

ModelCache::ModelCache(Rank& rank, std::vector<PagedState> states, std::vector<TensorState> tensors, DType dtype)
    : rank_(&rank),
      states_(std::move(states)),
      groups_(group_layers(std::vector<int>(states_.size()))),
      tensors_(rank, std::move(tensors)) {
  if (states_.empty()) {
    groups_.windows = {0};
    return;
  }
  const PagedState& first = states_.front();
  for (const PagedState& state : states_) {
    if (state.heads.kv_heads != first.heads.kv_heads || state.heads.head_dim != first.heads.head_dim ||
        state.heads.heads != first.heads.heads || state.latent_dim != first.latent_dim)
      throw std::logic_error("a model's paged states differ in shape");
  }
  shape_ = {.layers = groups_.size,
            .kv_heads = first.heads.kv_heads,
            .head_dim = first.heads.head_dim,
            .dtype = dtype,
            .query_heads = first.heads.heads,
            .latent_dim = first.latent_dim};
}

std::vector<int> ModelCache::group_by_window(int longest) {
  std::vector<int> windows;
  windows.reserve(states_.size());
  for (const PagedState& state : states_) windows.push_back(state.window < longest ? state.window : 0);
  groups_ = group_layers(windows);
  shape_.layers = groups_.size;
  tensors_.group_by_window(longest, groups_.windows);
  return groups_.windows;
}

CacheShape ModelCache::shape_on(int rank) const {
  return parallel::cut_cache(shape_, parallel::shard_heads(shape_, rank, rank_->count()));
}

std::int64_t ModelCache::bytes_per_slot() const { return state_bytes_per_slot() + tensors_.bytes_per_slot(); }

double ModelCache::bytes_per_token() const {
  return static_cast<double>(state_bytes_per_slot()) * states() / groups_.size;
}

std::int64_t ModelCache::state_bytes_per_slot() const {
  if (states_.empty()) return 0;
  return rank_->room_for([&](int rank) { return rank_->device().bytes_per_slot(shape_on(rank)); });
}

void ModelCache::allocate(int slots) {
  tensors_.allocate(slots);
  if (states_.empty()) return;
  const CacheShape own = shape_on(rank_->index());
  if (own.kv_heads > 0) cache_ = rank_->device().make_cache(own, slots);
}

CachePlace ModelCache::place_of(int state) const {
  const auto [group, layer] = groups_.places[state];
  return {cache_.get(), group, layer};
}

}  // namespace outrider
