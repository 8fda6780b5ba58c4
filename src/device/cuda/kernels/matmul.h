#pragma once

#include "device/buffer.h"
#include "device/cuda/kernels/launch.h"
#include "device/cuda/kernels/weight_layout.h"

namespace outrider::cuda {

// How one row's sums become its outputs: (sum + low-rank term) * unscale * scale + bias.
struct RowFinish {
  const float* scale;  // For each lane, or null. So are the next two.
  const float* bias;
  const float* low_rank;
  float unscale;  // Undoes the scaling of the row's inputs.
  int unused;
};

// The rows and panels that a block multiplies. None of them changes the order of a sum.
enum class Blocking : int { kFewRows, kSomeRows, kManyRows };

struct MatmulPlan {
  Blocking blocking = Blocking::kFewRows;
  int stages = 0;  // Units that shared memory holds at once.
  int splits = 1;  // Blocks that share a tile of outputs: one, or one for each segment.
  int partial_floats = 0;
};

// A split product has no more tiles than this.
inline constexpr int kMostSplitTiles = 1024;

// What differs among matrices of one layout.
struct ExpertView {
  const std::byte* weights;
  const int* input_order;  // Either may be null.
  const float* bias;
};

// The rows of one block, and whose they are.
struct RowTile {
  int first_row;
  int rows;
  int expert;
};

struct MatmulArgs {
  const std::byte* weights;
  WeightLayout layout;
  MatmulPlan plan;
  const std::byte* inputs;  // [row][depth] operands.
  const RowFinish* finishes;
  float* partials;
  unsigned* arrivals;  // A zero for each split tile, which is left so.
  Rows output;
  int activation;
  int accumulate;
  Cap cap;
  // If given, these take the place of `weights`, and of tiles that follow one another. The plan must not split.
  const ExpertView* experts;
  const RowTile* tiles;
  std::int64_t tile_count;
};

MatmulPlan plan_matmul(const WeightLayout& layout, int rows, const GpuTraits& gpu);
// The most rows that a block of the plan takes.
int tile_rows(const MatmulPlan& plan);
Launch matmul(const MatmulArgs& args);

}  // namespace outrider::cuda
