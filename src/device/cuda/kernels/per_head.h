#pragma once

#include "device/cuda/kernels/matmul.h"

// Brings the rows of each head together, so that heads can be multiplied as experts are, and puts the results back.
namespace outrider::cuda {

struct PerHeadArgs {
  Rows input;  // These two have the heads side by side.
  Rows output;
  Rows head_inputs;  // These two have them one after another, without the carried features.
  Rows head_outputs;
  int* row_heads;  // For each row of those.
  RowTile* tiles;
  int tile_rows;
  int carried;
};

// Also fills `row_heads` and `tiles`.
Launch separate_heads(const PerHeadArgs& args);
Launch join_heads(const PerHeadArgs& args);

}  // namespace outrider::cuda
