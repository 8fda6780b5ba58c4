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

// The rows and panels that a block of the portable kernel multiplies, or else the `mma` kernel. None of them changes
// the order of a sum.
enum class Blocking : int { kFewRows, kSomeRows, kManyRows, kMma };

struct MatmulPlan {
  Blocking blocking = Blocking::kFewRows;
  int rows = 0;         // The most that a block takes.
  int stages = 0;       // For the portable kernel: units that shared memory holds at once.
  int stage_units = 0;  // For the other: those that are copied at once, and a block's warps.
  int warps = 0;
  int panels = 1;     // That each warp of the `mma` kernel has a part in: two for many rows.
  int is_float8 = 0;  // Whether the inputs are E4M3. Only then do the bits differ from the portable kernel's.
  int splits = 1;     // Blocks that share a tile of outputs: one, or one for each segment.
  std::int64_t partial_floats = 0;
};

// A split product has no more tiles than this.
inline constexpr int kMostSplitTiles = 1024;
inline constexpr int kMostMmaRows = 64;  // Of a block.
inline constexpr int kTileChoices = 3;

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

// Float32 or bfloat16 rows that the `mma` kernel scales and narrows itself, while its first weights are on their way.
// That saves a launch where no norm, order or update comes between. They are aligned, and as wide as some fours.
struct RawInputs {
  Rows rows;
  std::byte* operands;  // These two are the product's own inputs and finishes.
  RowFinish* finishes;
  int taken = 0;  // Counts of rows, which staging clears for each replay.
  int ready = 0;
};

struct MatmulArgs {
  const std::byte* weights;
  WeightLayout layout;
  MatmulPlan plan;
  const std::byte* inputs;    // [row][depth] operands.
  std::int64_t input_stride;  // In bytes.
  const RowFinish* finishes;  // Or null, if all rows need only the bias.
  RawInputs* raw_inputs;      // Or null.
  const float* bias;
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
Launch matmul(const MatmulArgs& args);

// A unit's codes must share their scales.
constexpr bool multiplies_as_float8(const WeightLayout& layout, const GpuTraits& gpu) {
  return gpu.uses_float8 && layout.is_float8 != 0 && layout.span == kUnitDepth;
}

constexpr bool takes_raw_inputs(const WeightLayout& layout, const MatmulPlan& plan) {
  return plan.blocking == Blocking::kMma && plan.panels == 1 && layout.operand == Element::kFloat16;
}

// For 16-bit operands, from capability 8.0. `matrices` is zero unless the product is grouped. `choice` picks among
// shapes of tile.
MatmulPlan plan_mma_matmul(const WeightLayout& layout, int rows, int matrices, const GpuTraits& gpu, int choice);
Launch mma_matmul(const MatmulArgs& args);

inline int row_tiles_of(const MatmulArgs& args) {
  return args.tiles != nullptr ? static_cast<int>(args.tile_count) : divide_up(args.output.count, args.plan.rows);
}

}  // namespace outrider::cuda
