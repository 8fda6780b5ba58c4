#pragma once

#include <vector>

#include "device/cuda/kernels/attention.h"
#include "device/forward_batch.h"

namespace outrider::cuda {

// All that the division of work depends on, besides the batch. Most models have one or two for all their layers.
struct AttentionShape {
  int window = 0;
  int group = 0;
  int kv_heads = 0;
  int partial_floats = 0;
  int widest_task = 0;
  int multiprocessors = 0;
  Sight sight;

  bool operator==(const AttentionShape&) const = default;
};

// The tasks of one launch. The next wave reuses the room of their partial results.
struct AttentionWave {
  int tasks = 0;    // How many of the schedule's it takes, after those of earlier waves.
  int queries = 0;  // The most that any has.
};

// How a step's attention is divided among blocks, which cannot change a bit of it.
struct AttentionSchedule {
  std::vector<AttentionRow> rows;  // What each may see, with any shift.
  std::vector<int> paths;
  std::vector<AttentionTask> tasks;
  std::vector<AttentionWave> waves;
  int partials = 0;  // The most in any wave.
};

// The room for a wave's partial results, and for their counts of arrivals.
int most_partial_floats(int multiprocessors);
int most_arrivals(int multiprocessors);
AttentionSchedule schedule_attention(const PagedBatch& batch, const AttentionShape& shape);

}  // namespace outrider::cuda
