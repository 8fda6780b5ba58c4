#pragma once

#include "device/cuda/kernels/matmul.h"

// Adapters' low-rank terms. One launch shrinks the rows of all adapters, and one expands them.
namespace outrider::cuda {

// The `up` values for a strip of lanes, as [lane][rank]. It has only the ranks of its lanes' parts.
struct UpStrip {
  int offset = 0;
  int first_rank = 0;
  int ranks = 0;
};

struct UpdateView {
  const std::byte* down = nullptr;  // [rank][depth], with the parts' ranks side by side, each padded to whole tiles.
  const std::byte* up = nullptr;
  const UpStrip* strips = nullptr;
  const float* scale = nullptr;  // For each lane, or null. So is the bias, which then is the weight's own.
  const float* bias = nullptr;
  int ranks = 0;
  // Powers of two that keep float16 in range.
  float shrunk_factor = 1;
  float expanded_factor = 1;
};

// Up to a tile of rows. One that has none does nothing.
struct LowRankTask {
  UpdateView update;
  int first_row = 0;
  int rows = 0;
};

// `inputs` and `shrunk` must have room for a tile of rows past the last.
struct LowRankArgs {
  const LowRankTask* tasks;
  const std::byte* inputs;  // [row][depth]
  std::byte* shrunk;        // [row][most_ranks]
  float* expanded;          // [row][lane]
  RowFinish* finishes;      // Of the tasks' rows, which `expand` points at their terms.
  WeightLayout layout;
  int task_count;
  int most_ranks;
};

Launch shrink(const LowRankArgs& args);
Launch expand(const LowRankArgs& args);

}  // namespace outrider::cuda
