#include "models/layer_groups.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <numeric>

namespace outrider {
namespace {

// Gemma 3 27B's 10 full and 52 sliding layers then make seven groups of ten. Smaller groups would waste less here, but
// a draft's cache, which has a place for every block, would grow with their number.
constexpr double kMostRoomPerLayer = 1.15;

using LayersByWindow = std::map<int, std::vector<int>>;

// Neighbours go together, so that a pass has only one group of each kind in use at a time.
LayerGroups fill_groups(std::span<const CachedLayer> layers, const LayersByWindow& kinds, std::int64_t size) {
  LayerGroups groups;
  for (const auto& [window, members] : kinds) {
    std::int64_t left = 0;
    for (const int layer : members) {
      if (layers[layer].size > left) {
        groups.windows.push_back(window);
        groups.members.emplace_back();
        left = size;
      }
      groups.members.back().push_back(layer);
      left -= layers[layer].size;
    }
  }
  return groups;
}

}  // namespace

LayerGroups group_layers(std::span<const CachedLayer> layers) {
  LayersByWindow kinds;
  std::int64_t total = 0;
  std::int64_t step = 0;
  std::int64_t largest = 0;
  for (int layer = 0; const auto [window, size] : layers) {
    kinds[window].push_back(layer++);
    total += size;
    step = std::gcd(step, size);
    largest = std::max<std::int64_t>(largest, size);
  }
  if (layers.empty()) return {{0}, {{}}};
  // A long context is mostly blocks of the first kind, so its group is not to be much larger than it needs.
  std::int64_t size = 0;
  for (const int layer : kinds.begin()->second) size += layers[layer].size;
  for (size = (size + largest - 1) / largest * largest;; size -= step) {
    LayerGroups groups = fill_groups(layers, kinds, size);
    const auto room = static_cast<double>(size * std::ssize(groups.windows));
    if (kinds.size() == 1 || size == largest || room <= kMostRoomPerLayer * static_cast<double>(total)) return groups;
  }
}

}  // namespace outrider
