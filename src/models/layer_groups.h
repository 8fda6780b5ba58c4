#pragma once

#include <span>
#include <vector>

namespace outrider {

struct CachedLayer {
  int window = 0;
  int size = 1;  // The room that it takes for a position.
};

// Layers in groups that have one window each, and so can share a table of blocks. Every group takes the room of the
// largest in a block, so that any block can serve any group.
struct LayerGroups {
  std::vector<int> windows;               // For each group. Those without a limit, which is zero, come first.
  std::vector<std::vector<int>> members;  // For each group, its layers in order.
};

// Makes the groups as large as they can be without leaving much of their room unused.
LayerGroups group_layers(std::span<const CachedLayer> layers);

}  // namespace outrider
