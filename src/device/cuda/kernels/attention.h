#pragma once

#include "device/cuda/kernels/cache.h"

namespace outrider::cuda {

// Attention is summed in segments of this many positions, counted from position 0 and merged in order.
inline constexpr int kSegmentPositions = 256;

// Of a block, in either kernel set.
inline constexpr int kAttentionWarps = 4;
inline constexpr int kAttentionThreads = kAttentionWarps * kWarp;
// The blocks that share a multiprocessor, at most. Of `mma`'s two, one computes while the other starts or ends a task.
inline constexpr int kPortableAttentionBlocks = 4;
inline constexpr int kMmaAttentionBlocks = 2;

inline constexpr float kLog2E = 1.44269504F;

struct AttentionRow {
  static constexpr int kWhole = -1;

  int begin = 0;  // The positions that it sees.
  int end = 0;
  int partial = kWhole;  // If each of its segments has a task of its own, the index of the first one's result.
};

constexpr int first_seen(int end, int first_position, int window) {
  const int begin = window > 0 && end - window > first_position ? end - window : first_position;
  return begin < end ? begin : end;
}

constexpr int segments_of(const AttentionRow& row) {
  return divide_up(row.end, kSegmentPositions) - row.begin / kSegmentPositions;
}

// A row as the host knows it.
struct QueuedRow {
  FutureInt position;  // The last that it sees.
  int first_position = 0;
  int extra_window = 0;  // Beyond the layer's.
  int partial = AttentionRow::kWhole;
};

// Queries that find the same token at each position, for every key head. A row has a query for each head that shares a
// key head, and queries are numbered row by row.
struct AttentionTask {
  static constexpr int kNoPath = 1 << 30;

  int first_query = 0;
  int queries = 0;
  int begin = 0;  // The positions to read, which cover those that its rows see with any shift.
  int end = 0;
  const int* blocks = nullptr;  // Of its sequence's table.
  int shift = kNoFuture;
  // For a branch and its ancestors: the position of the first, their number, and where in the `paths` it says whose
  // slots they have borrowed. All are before the shift.
  int path_begin = kNoPath;
  int path_rows = 0;
  int path = 0;
};

// It is on the GPU, so that one recorded launch serves contexts of any length.
struct AttentionWork {
  DeviceSpan<AttentionTask> tasks;
  const int* paths = nullptr;
};

struct AttentionArgs {
  CacheView cache;
  Rows queries;
  Rows output;
  const QueuedRow* rows;
  const int* futures;
  float* partials;  // As [partial][query head][partial_floats].
  // These counts are zeros, and are left so.
  unsigned* tasks_taken;
  unsigned* arrivals;  // As [partial][query head].
  const AttentionWork* work;
  int block_size;
  int layer_groups;
  int layer_group;
  int window;
  int group;  // Query heads for each key head.
  float scale;
  Cap cap;             // In units of log2, like the scores.
  const float* sinks;  // For each query head, or null.

  constexpr AttentionRow row(int index) const {
    const QueuedRow queued = rows[index];
    const int end = queued.position.resolve(futures) + 1;
    return {first_seen(end, queued.first_position, window + queued.extra_window), end, queued.partial};
  }
};

// A partial result has the largest score, the sum of weights relative to that, and after padding the sums of values.
inline constexpr int kPartialHeader = 4;
constexpr int partial_floats(const CacheView& cache) { return kPartialHeader + round_up(cache.value_dim, 4); }

// Whether a block has the registers and the shared memory for such heads.
bool can_attend(const CacheView& cache, const GpuTraits& gpu);

// Each kernel set tells the most queries that a task can have. Its blocks share the tasks, however many there are.
int widest_portable_task(const CacheView& cache, const GpuTraits& gpu);
// `width` is a tile, or the above. Each task takes as long as one of so many queries.
Launch attend_portably(const AttentionArgs& args, int blocks, int width);

// Float32 and latent caches, and all but the largest heads that lie in halves, are left to the portable set.
bool attends_by_mma(const CacheView& cache, const GpuTraits& gpu);
int widest_mma_task(const CacheView& cache);
Launch attend_by_mma(const AttentionArgs& args, int blocks, const GpuTraits& gpu);

}  // namespace outrider::cuda
