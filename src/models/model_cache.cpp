#include "models/model_cache.h"

#include <stdexcept>
#include <utility>

namespace outrider {

ModelCache::ModelCache(Device& device, std::vector<PagedState> states, DType dtype)
    : device_(&device), states_(std::move(states)), groups_(group_layers(std::vector<int>(states_.size()))) {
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
  return groups_.windows;
}

CachePlace ModelCache::place_of(int state, const StepPlan& plan, std::span<const StepPlan> group_plans) const {
  const auto [group, layer] = groups_.places[state];
  return {group == 0 ? &plan : &group_plans[group - 1], cache_.get(), layer};
}

}  // namespace outrider
