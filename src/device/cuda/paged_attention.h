#pragma once

#include <array>
#include <cstdint>
#include <deque>

#include "device/cuda/attention_schedule.h"
#include "device/cuda/context.h"
#include "device/recent_plans.h"

namespace outrider::cuda {

// The two operations that follow a StepPlan. A group of layers shares a plan, which is sent to the GPU only once.
// Both need the queue's turn.
class PagedAttention {
 public:
  explicit PagedAttention(Context& context) : context_(&context) {}

  void write_cache(const StepPlan& plan, const CacheWriteOp& op);
  void attend(const StepPlan& plan, const AttentionOp& op);

 private:
  struct StagedSchedule {
    AttentionShape shape;
    AttentionSchedule schedule;
    const AttentionRow* rows = nullptr;
    const AttentionTask* narrow_tasks = nullptr;
    const AttentionTask* wide_tasks = nullptr;
    const int* split_rows = nullptr;
    const int* tables = nullptr;
  };

  struct StagedPlan {
    const int* slots = nullptr;
    std::deque<StagedSchedule> schedules;
  };

  StagedPlan& follow(const StepPlan& plan);
  const StagedSchedule& schedule_for(const StepPlan& plan, const AttentionShape& shape);

  Context* context_;
  // The rest is valid during this epoch of the queue.
  std::uint64_t epoch_ = 0;
  RecentPlans plans_;
  std::array<StagedPlan, RecentPlans::kKept> staged_;
};

}  // namespace outrider::cuda
