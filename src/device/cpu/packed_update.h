#pragma once

#include <memory>
#include <vector>

#include "device/cpu/packed_weight.h"

namespace outrider::cpu {

// An adapter's change to a packed weight. Its matrices are cut into strips of half a panel's width, which suits small
// ranks, and gives the two halves of a gated panel each their own ranks.
struct PackedUpdate : WeightUpdate {
  // The part of `up` for half a panel. It reads only the ranks of the parts that lie there.
  struct Strip {
    std::size_t offset = 0;
    int first_rank = 0;
    int ranks = 0;
  };

  int down_strips = 0;  // The parts' ranks lie side by side.
  std::size_t down_strip_bytes = 0;
  Memory down;
  std::vector<Strip> up_strips;
  Memory up;
  std::vector<float> scale;  // Both in the panels' order, or empty.
  std::vector<float> bias;
};

std::unique_ptr<PackedUpdate> pack_update(const Context& context, WeightArena& arena, const PackedWeight& weight,
                                          const UpdateSpec& spec);

}  // namespace outrider::cpu
