#pragma once

#include "device/buffer.h"
#include "device/cuda/kernels/matmul.h"

// The routing of a mixture of experts. It stays on the GPU, so the launches do not depend on it, and can be replayed.
namespace outrider::cuda {

// One of a row's experts. A row's choices are in order of id.
struct Choice {
  int expert;
  float share;
  int place;  // Among all rows' choices, sorted by expert.
};

struct RoutingArgs {
  Rows scores;
  Rows results;  // By place.
  Rows output;
  Choice* choices;
  int* place_rows;
  int* place_experts;
  RowTile* tiles;  // Those that are not needed get no rows.
  int tile_count;
  int tile_rows;
  int chosen;
  int renormalize;
  std::int64_t accumulate;
};

Launch choose_experts(const RoutingArgs& args);
Launch sort_by_expert(const RoutingArgs& args);
Launch combine_experts(const RoutingArgs& args);

}  // namespace outrider::cuda
