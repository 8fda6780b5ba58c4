#include <algorithm>
#include <array>
#include <deque>

#include "device/cuda/attention_schedule.h"
#include "device/cuda/operations.h"
#include "device/cuda/paged_cache.h"

// The operations on the paged cache.
namespace outrider::cuda {
namespace {

struct StagedWave {
  AttentionWave counts;
  const AttentionWork* work = nullptr;
};

struct StagedSchedule {
  AttentionShape shape;
  int partials = 0;
  const QueuedRow* rows = nullptr;
  std::vector<StagedWave> waves;
};

// What a batch's layers share on the GPU, during one epoch of the queue.
struct StagedBatch {
  const Queue* queue = nullptr;
  std::uint64_t epoch = 0;
  const RowPlace* places = nullptr;
  std::deque<StagedSchedule> schedules;
};

StagedBatch& staged_batch(const Queue& queue, const PagedBatch& batch) {
  auto* staged = std::any_cast<StagedBatch>(&batch.memo());
  if (staged != nullptr && staged->queue == &queue && staged->epoch == queue.epoch()) return *staged;
  return batch.memo().emplace<StagedBatch>(&queue, queue.epoch());
}

const RowPlace* stage_places(Queue& queue, const PagedBatch& batch) {
  std::vector<RowPlace> places(batch.size());
  for (int row = 0; row < batch.size(); ++row) {
    if (const int sequence = batch.sequence_of(row); sequence != PagedBatch::kPadding)
      places[row] = {batch.table(sequence), batch.cached_position(row)};
  }
  return queue.stage(places);
}

const QueuedRow* stage_rows(Queue& queue, const PagedBatch& batch, const AttentionSchedule& schedule,
                            const AttentionShape& shape) {
  std::vector<QueuedRow> rows(batch.size());
  for (int row = 0; row < batch.size() && batch.sequence_of(row) != PagedBatch::kPadding; ++row) {
    rows[row] = {batch.last_seen(row, shape.sight), batch.first_visible(row, shape.sight),
                 batch.window_of(row, shape.window, shape.sight) - shape.window, schedule.rows[row].partial};
  }
  return queue.stage(rows);
}

StagedSchedule stage_schedule(Queue& queue, const PagedBatch& batch, const AttentionShape& shape) {
  const AttentionSchedule schedule = schedule_attention(batch, shape);
  StagedSchedule staged{shape, schedule.partials, stage_rows(queue, batch, schedule, shape)};
  const int* paths = queue.stage_indirect(schedule.paths);
  const AttentionTask* tasks = queue.stage_indirect(schedule.tasks);
  for (const AttentionWave& wave : schedule.waves) {
    staged.waves.push_back({wave, queue.stage(std::array{AttentionWork{{tasks, wave.tasks}, paths}})});
    tasks += wave.tasks;
  }
  return staged;
}

const StagedSchedule& schedule_for(Queue& queue, const PagedBatch& batch, const AttentionShape& shape) {
  std::deque<StagedSchedule>& schedules = staged_batch(queue, batch).schedules;
  const auto known = std::ranges::find(schedules, shape, &StagedSchedule::shape);
  return known != schedules.end() ? *known : schedules.emplace_back(stage_schedule(queue, batch, shape));
}

// The portable set has a kernel for each width, and a recording must not depend on which sequences have drafts.
int widest_task(const Queue& queue, const CacheView& cache) {
  if (attends_by_mma(cache, queue.traits())) return widest_mma_task(cache);
  return queue.is_recording() ? kTile : widest_portable_task(cache, queue.traits());
}

// The count of tasks taken, and then those of arrivals.
unsigned* counts_of(Context& context) {
  if (!context.attention_counts) {
    const int count = 1 + most_arrivals(context.queue.traits().multiprocessors);
    context.attention_counts = context.queue.allocate_zeros(count * sizeof(unsigned));
  }
  return pointer_to<unsigned>(context.attention_counts);
}

}  // namespace

void run(Context& context, const CacheWriteOp& op) {
  if (op.keys.count == 0) return;
  StagedBatch& staged = staged_batch(context.queue, *op.batch);
  if (staged.places == nullptr) staged.places = stage_places(context.queue, *op.batch);
  CacheView cache = static_cast<const PagedCache&>(*op.cache).layer(op.layer);
  if (op.keys.width == 0) cache.heads = 0;
  context.queue.push(write_heads({.cache = cache,
                                  .queries = op.queries,
                                  .keys = op.keys,
                                  .values = op.values,
                                  .rotation = op.rotation,
                                  .query_norm = view_of(op.query_norm),
                                  .key_norm = view_of(op.key_norm),
                                  .value_norm = view_of(op.value_norm),
                                  .places = staged.places + op.first_row,
                                  .futures = op.batch->futures(),
                                  .layer_group = static_cast<std::int16_t>(op.group),
                                  .interleaved = op.interleaved,
                                  .first_rotated = op.first_rotated}));
}

void run(Context& context, const AttentionOp& op) {
  const PagedBatch& batch = *op.batch;
  if (batch.layout().sequences.empty() || op.queries.width == 0) return;
  Queue& queue = context.queue;
  unsigned* counts = counts_of(context);  // It may wait, and so comes before anything is staged.
  const CacheView cache = static_cast<const PagedCache&>(*op.cache).layer(op.layer);
  const int heads = op.queries.width / cache.head_dim;
  const AttentionShape shape{op.window,
                             heads / cache.heads,
                             cache.heads,
                             partial_floats(cache),
                             widest_task(queue, cache),
                             queue.traits().multiprocessors,
                             op.sight};
  const StagedSchedule& schedule = schedule_for(queue, batch, shape);
  const std::size_t floats = static_cast<std::size_t>(schedule.partials) * heads * shape.partial_floats;
  AttentionArgs args{.cache = cache,
                     .queries = op.queries,
                     .output = op.output,
                     .rows = schedule.rows,
                     .futures = batch.futures(),
                     .partials = context.partials.reserve<float>(queue, floats),
                     .tasks_taken = counts,
                     .arrivals = counts + 1,
                     .block_size = batch.table(0).block_size,
                     .layer_groups = batch.table(0).groups,
                     .layer_group = op.group,
                     .window = op.window,
                     .group = shape.group,
                     .scale = op.scale,
                     .cap = Cap::at(op.cap * kLog2E),
                     .sinks = op.sinks};
  const bool uses_mma = attends_by_mma(cache, queue.traits());
  const int resident = (uses_mma ? kMmaAttentionBlocks : kPortableAttentionBlocks) * shape.multiprocessors;
  for (const auto& [wave, work] : schedule.waves) {
    args.work = work;
    const int blocks = queue.is_recording() ? resident : std::min(resident, wave.tasks * cache.heads);
    queue.push(uses_mma ? attend_by_mma(args, blocks, queue.traits())
                        : attend_portably(args, blocks, wave.queries > kTile ? shape.widest_task : kTile));
  }
}

void run(Context& context, const KeepPathsOp& op) {
  keep_tensor_paths(context, op);
  if (op.cache == nullptr) return;
  const CacheView& cache = static_cast<const PagedCache&>(*op.cache).all_layers();
  if (op.paths.empty() || cache.heads == 0) return;
  context.queue.push(
      keep_paths({cache, context.queue.stage(op.paths), op.futures, static_cast<int>(op.paths.size()), op.groups}));
}

}  // namespace outrider::cuda
