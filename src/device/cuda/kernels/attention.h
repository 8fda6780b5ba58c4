#pragma once

#include "device/cuda/kernels/cache.h"

namespace outrider::cuda {

// Attention is summed in segments of this many positions, counted from position 0 and merged in order.
inline constexpr int kSegmentPositions = 256;

inline constexpr float kLog2E = 1.44269504F;

struct AttentionRow {
  static constexpr int kWhole = -1;

  int begin = 0;  // The positions that it sees.
  int end = 0;
  int partial = kWhole;  // If each of its segments has a task of its own, the index of the first one's result.
};

constexpr int segments_of(const AttentionRow& row) {
  return divide_up(row.end, kSegmentPositions) - row.begin / kSegmentPositions;
}

// Queries that find the same token at each position, for every key head. A row has a query for each head that shares a
// key head, and queries are numbered row by row.
struct AttentionTask {
  int first_query = 0;
  int queries = 0;
  int begin = 0;  // The positions to read.
  int end = 0;
  int blocks = 0;      // Where the block table begins in `tables`.
  int path = 0;        // Where the slots of a branch and its ancestors do.
  int path_begin = 0;  // The position of the first of those.
};

struct AttentionArgs {
  CacheView cache;
  Rows queries;
  Rows output;
  const AttentionRow* rows;
  const int* tables;
  float* partials;  // As [partial][query head][partial_floats].
  const AttentionTask* tasks;
  const int* split_rows;  // Those that have partials.
  int block_size;
  int group;  // Query heads for each key head.
  float scale;
  int count;           // Of tasks, or of split rows.
  Cap cap;             // In units of log2, like the scores.
  const float* sinks;  // For each query head, or null.
};

// A sum of values, the largest score, and the sum of weights relative to that.
constexpr int partial_floats(const CacheView& cache) { return cache.value_dim + 2; }

// Whether a block has the registers and the shared memory for such heads.
bool can_attend(const CacheView& cache, const GpuTraits& gpu);
// The most queries that a task can have.
int widest_task(const CacheView& cache, const GpuTraits& gpu);
// `width` is a tile, or the above.
Launch attend_tasks(const AttentionArgs& args, int width);
Launch merge_partials(const AttentionArgs& args);

}  // namespace outrider::cuda
