#pragma once

#include <algorithm>
#include <bit>

#include "device/cuda/context.h"
#include "device/cuda/kernels/low_rank.h"

// The steps that the products by one matrix, by experts and by heads have in common.
namespace outrider::cuda {

// Low-rank terms take as much room as the outputs, before any gating, so updated rows are taken a band at a time.
inline constexpr int kRowsPerUpdatedBand = 1024;

// The runs of adapted rows that a recorded pass has room for. An unused one costs a few empty blocks.
inline int padded_runs(std::size_t runs) { return static_cast<int>(std::bit_ceil(std::max<std::size_t>(runs, 4))); }

struct LowRankTasks {
  const LowRankTask* tasks = nullptr;  // On the GPU.
  int count = 0;
  int most_ranks = 0;
};

// Finds room for the operands of `args.input`, and of `padded_rows`, and points the product at it. Returns `args` with
// the rest filled in.
PrepareArgs place_operands(Context& context, MatmulArgs& product, PrepareArgs args, int padded_rows = 0);
// Computes the terms of prepared rows, for the product that follows.
void add_low_rank_terms(Context& context, const LowRankTasks& tasks, const PrepareArgs& prepared,
                        const WeightLayout& layout);

// Matrices of one layout that one launch multiplies, each by rows of its own. The arrays are on the GPU.
struct GroupedProduct {
  WeightLayout layout;
  MatmulPlan plan;
  const ExpertView* matrices = nullptr;
  const int* row_matrices = nullptr;  // Whose each row is.
  const RowTile* tiles = nullptr;
  int tile_count = 0;
  LowRankTasks terms;
};

void multiply_grouped(Context& context, const GroupedProduct& product, Rows input, Activation activation, Rows output);

}  // namespace outrider::cuda
