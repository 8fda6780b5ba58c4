#pragma once

#include <span>
#include <vector>

namespace outrider {

// Layers in groups that have one window each, and so can share a table of blocks. Every group takes the room of `size`
// layers in a block, so that any block can serve any group.
struct LayerGroups {
  struct Place {
    int group = 0;
    int layer = 0;  // Within the group.
  };

  int size = 0;
  std::vector<int> windows;   // For each group. Those without a limit, which is zero, come first.
  std::vector<Place> places;  // For each layer.
};

// Makes the groups as large as they can be without leaving much of their room unused.
LayerGroups group_layers(std::span<const int> windows);

}  // namespace outrider
