#include "device/cuda/paged_attention.h"

#include <algorithm>
#include <utility>

#include "device/cuda/paged_cache.h"

namespace outrider::cuda {

PagedAttention::StagedPlan& PagedAttention::follow(const StepPlan& plan) {
  if (std::exchange(epoch_, context_->queue.epoch()) != context_->queue.epoch()) {
    plans_.forget();
    staged_ = {};
  }
  const auto [index, is_new] = plans_.use(plan);
  if (is_new) staged_.at(index) = {};
  return staged_.at(index);
}

const PagedAttention::StagedSchedule& PagedAttention::schedule_for(const StepPlan& plan, const AttentionShape& shape) {
  std::deque<StagedSchedule>& schedules = follow(plan).schedules;
  const auto known = std::ranges::find(schedules, shape, &StagedSchedule::shape);
  if (known != schedules.end()) return *known;
  Queue& queue = context_->queue;
  StagedSchedule staged{shape, schedule_attention(plan, shape)};
  staged.rows = queue.stage(staged.schedule.rows);
  staged.split_rows = queue.stage(staged.schedule.split_rows);
  staged.wide_tasks = queue.stage(staged.schedule.wide_tasks);
  staged.narrow_tasks = queue.stage(staged.schedule.narrow_tasks);
  staged.tables = queue.stage(staged.schedule.tables);
  return schedules.emplace_back(std::move(staged));
}

void PagedAttention::write_cache(const StepPlan& plan, const CacheWriteOp& op) {
  if (op.keys.count == 0) return;
  StagedPlan& staged = follow(plan);
  if (staged.slots == nullptr) {
    std::vector<int> slots(plan.rows.size());
    std::ranges::transform(plan.rows, slots.begin(), &StepPlan::Row::slot);
    staged.slots = context_->queue.stage(slots);
  }
  context_->queue.push(write_heads({.cache = static_cast<const PagedCache&>(*op.cache).layer(op.layer),
                                    .queries = op.queries,
                                    .keys = op.keys,
                                    .values = op.values,
                                    .rotation = op.rotation,
                                    .query_norm = view_of(op.query_norm),
                                    .key_norm = view_of(op.key_norm),
                                    .slots = staged.slots + op.first_row,
                                    .first_rotated = op.first_rotated,
                                    .interleaved = op.interleaved ? 1 : 0}));
}

void PagedAttention::attend(const StepPlan& plan, const AttentionOp& op) {
  if (plan.rows.empty() || op.queries.width == 0) return;
  Queue& queue = context_->queue;
  const CacheView cache = static_cast<const PagedCache&>(*op.cache).layer(op.layer);
  const int heads = op.queries.width / cache.head_dim;
  const AttentionShape shape{op.window,
                             heads / cache.heads,
                             cache.heads,
                             partial_floats(cache),
                             widest_task(cache, queue.traits()),
                             queue.traits().multiprocessors};
  const StagedSchedule& staged = schedule_for(plan, shape);
  const AttentionSchedule& schedule = staged.schedule;
  const std::size_t floats = static_cast<std::size_t>(schedule.partials) * heads * shape.partial_floats;
  AttentionArgs args{.cache = cache,
                     .queries = op.queries,
                     .output = op.output,
                     .rows = staged.rows,
                     .tables = staged.tables,
                     .partials = context_->partials.reserve<float>(queue, floats),
                     .split_rows = staged.split_rows,
                     .block_size = plan.block_size,
                     .group = shape.group,
                     .scale = op.scale,
                     .cap = Cap::at(op.cap * kLog2E),
                     .sinks = op.sinks};
  const auto run = [&](const AttentionTask*& tasks, int count, int width) {
    args.tasks = std::exchange(tasks, tasks + count);
    args.count = count;
    if (count > 0) queue.push(attend_tasks(args, width));
  };
  const AttentionTask* wide_tasks = staged.wide_tasks;
  const AttentionTask* narrow_tasks = staged.narrow_tasks;
  for (const AttentionWave& wave : schedule.waves) {
    run(wide_tasks, wave.wide_tasks, shape.widest_task);
    run(narrow_tasks, wave.narrow_tasks, kTile);
    args.count = wave.split_rows;
    if (args.count > 0) queue.push(merge_partials(args));
    args.split_rows += wave.split_rows;
  }
}

}  // namespace outrider::cuda
