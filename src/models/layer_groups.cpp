#include "models/layer_groups.h"

#include <map>

namespace outrider {
namespace {

// Gemma 3 27B's 10 full and 52 sliding layers then make seven groups of ten. Smaller groups would waste less here, but
// a draft's cache, which has a place for every block, would grow with their number.
constexpr double kMostRoomPerLayer = 1.15;

using LayersByWindow = std::map<int, std::vector<int>>;

int choose_size(const LayersByWindow& kinds, int layers) {
  for (int size = layers; size > 1; --size) {
    int room = 0;
    for (const auto& [window, members] : kinds) room += (static_cast<int>(members.size()) + size - 1) / size * size;
    if (room <= kMostRoomPerLayer * layers && size <= std::ssize(kinds.begin()->second)) return size;
  }
  return 1;
}

}  // namespace

LayerGroups group_layers(std::span<const int> windows) {
  const auto layers = static_cast<int>(windows.size());
  LayersByWindow kinds;
  for (int layer = 0; layer < layers; ++layer) kinds[windows[layer]].push_back(layer);
  LayerGroups groups{.size = choose_size(kinds, layers), .places = std::vector<LayerGroups::Place>(layers)};
  // Neighbours go together, so that a pass has only one group of each kind in use at a time.
  for (const auto& [window, members] : kinds) {
    for (int i = 0; i < std::ssize(members); ++i) {
      if (i % groups.size == 0) groups.windows.push_back(window);
      groups.places[members[i]] = {static_cast<int>(groups.windows.size()) - 1, i % groups.size};
    }
  }
  return groups;
}

}  // namespace outrider
