#include "models/model_cache.h"

#include <algorithm>
#include <map>
#include <stdexcept>
#include <utility>

#include "base/rounding.h"

namespace outrider {

ModelCache::ModelCache(Rank& rank, std::vector<PagedState> states, std::vector<TensorState> tensors, DType dtype)
    : rank_(&rank), states_(std::move(states)), dtype_(dtype), tensors_(rank, std::move(tensors)) {
  if (!states_.empty()) {
    const auto [smallest, largest] =
        std::ranges::minmax(states_, {}, [](const PagedState& state) { return state.heads.head_dim; });
    head_dim_ = std::max(smallest.heads.head_dim, divide_up(largest.heads.head_dim, 2));
    latent_dim_ = smallest.latent_dim;
  }
  for (const PagedState& state : states_) {
    if (state.latent_dim != latent_dim_ || (latent_dim_ > 0 && state.heads.head_dim != head_dim_))
      throw std::logic_error("a model's latent states differ in shape");
  }
  group_by_window(0);
}

// The first rank has the most heads, and all ranks must group alike.
std::vector<int> ModelCache::group_by_window(int longest) {
  longest_ = longest;
  std::vector<CachedLayer> layers;
  std::vector<int> owners;
  for (int index = 0; index < states(); ++index) {
    if (!owns_memory(index)) continue;
    layers.push_back({window_of(index), heads_on(0, index)});
    owners.push_back(index);
  }
  groups_ = group_layers(layers);
  for (std::vector<int>& members : groups_.members) {
    for (int& member : members) member = owners[member];
  }
  tensors_.group_by_window(longest, groups_.windows);
  groups_.members.resize(groups_.windows.size());
  return groups_.windows;
}

// A slot is as large as the fullest group needs, so the stage's layers are dealt out anew.
ModelCache ModelCache::part(parallel::Range states, parallel::Range tensors) const {
  std::vector own(states_.begin() + states.first, states_.begin() + states.end());
  for (PagedState& state : own) {
    if (state.source) *state.source -= states.first;
  }
  ModelCache part(*rank_, std::move(own), {}, dtype_);
  part.head_dim_ = head_dim_;
  part.latent_dim_ = latent_dim_;
  part.longest_ = longest_;
  part.tensors_ = tensors_.part(tensors);
  part.groups_ = {groups_.windows, std::vector<std::vector<int>>(groups())};
  std::map<int, std::vector<int>> layers;
  std::map<int, std::vector<int>> groups_with;
  for (int state = 0; state < part.states(); ++state) {
    if (part.owns_memory(state)) layers[part.window_of(state)].push_back(state);
  }
  for (int group = 0; group < groups(); ++group) groups_with[groups_.windows[group]].push_back(group);
  for (const auto& [window, members] : layers) {
    const std::vector<int>& fitting = groups_with.at(window);
    for (std::size_t i = 0; i < members.size(); ++i)
      part.groups_.members[fitting[i * fitting.size() / members.size()]].push_back(members[i]);
  }
  return part;
}

CacheShape ModelCache::shape_on(int rank, int state) const {
  const auto [heads, kv_heads, head_dim] = states_[state].heads;
  const CacheShape whole{1, kv_heads, head_dim, dtype_, heads, latent_dim_};
  return parallel::cut_cache(whole, parallel::shard_heads(whole, rank, rank_->count()));
}

int ModelCache::heads_on(int rank, int state) const {
  const CacheShape shape = shape_on(rank, state);
  return shape.kv_heads * divide_up(shape.head_dim, head_dim_);
}

CacheShape ModelCache::slot_on(int rank) const {
  CacheShape slot{.layers = 1, .head_dim = head_dim_, .dtype = dtype_, .latent_dim = latent_dim_};
  for (const std::vector<int>& members : groups_.members) {
    int heads = 0;
    for (const int state : members) heads += heads_on(rank, state);
    slot.kv_heads = std::max(slot.kv_heads, heads);
  }
  return slot;
}

std::int64_t ModelCache::bytes_per_slot() const {
  return tensors_.bytes_per_slot() +
         rank_->room_for([&](int rank) { return rank_->device().bytes_per_slot(slot_on(rank)); });
}

double ModelCache::bytes_per_token() const {
  std::int64_t bytes = 0;
  for (int state = 0; state < states(); ++state)
    bytes += rank_->room_for([&](int rank) { return rank_->device().bytes_per_slot(shape_on(rank, state)); });
  return static_cast<double>(bytes);
}

void ModelCache::allocate(int slots) {
  const CacheShape slot = slot_on(rank_->index());
  tensors_.allocate(slots);
  views_.clear();
  if (slot.kv_heads > 0) cache_ = rank_->device().make_cache(slot, slots);
  places_.assign(states_.size(), {});
  for (int group = 0; group < groups(); ++group) place_group(group);
  for (int state = 0; state < states(); ++state) {
    if (const std::optional<int> source = states_[state].source) places_[state] = places_[*source];
    if (states_[state].is_transient) places_[state] = places_.front();
  }
}

std::size_t ModelCache::block_bytes(int block_size) const {
  return block_size * rank_->device().bytes_per_slot(slot_on(rank_->index())) +
         tensors_.block(0, block_size).width * sizeof(float);
}

// The tensors come first.
void ModelCache::read_block(Device& loader, int block_size, BlockBytes<std::byte> target) const {
  const std::vector<float> values = loader.download(tensors_.block(target.index, block_size));
  target.bytes = std::ranges::copy(std::as_bytes(std::span(values)), target.bytes).out;
  if (cache_) loader.read_block(*cache_, block_size, target);
}

void ModelCache::write_block(Device& loader, int block_size, BlockBytes<const std::byte> source) const {
  const Rows rows = tensors_.block(source.index, block_size);
  std::vector<float> values(rows.width);
  const std::span bytes = std::as_writable_bytes(std::span(values));
  source.bytes = std::ranges::copy_n(source.bytes, std::ssize(bytes), bytes.begin()).in;
  if (!rows.is_empty()) loader.upload(values, rows);
  if (cache_) loader.write_block(*cache_, block_size, source);
}

// Neighbours of one shape are the layers of one view.
void ModelCache::place_group(int group) {
  const int rank = rank_->index();
  const std::vector<int>& members = groups_.members[group];
  int first_head = 0;
  for (auto first = members.begin(); first != members.end();) {
    CacheShape shape = shape_on(rank, *first);
    const auto end = std::find_if(first, members.end(), [&](int state) {
      const CacheShape other = shape_on(rank, state);
      return other.kv_heads != shape.kv_heads || other.head_dim != shape.head_dim;
    });
    shape.layers = static_cast<int>(end - first);
    KvCache* view = shape.kv_heads > 0
                        ? views_.emplace_back(rank_->device().view_cache(*cache_, first_head, shape)).get()
                        : nullptr;
    for (int layer = 0; first != end; ++first) {
      places_[*first] = {view, group, layer++};
      first_head += heads_on(rank, *first);
    }
  }
}

}  // namespace outrider
