#pragma once

#include <cstdint>
#include <deque>

#include "device/cuda/attention_schedule.h"
#include "device/cuda/context.h"

namespace outrider::cuda {

// The two operations that follow a StepPlan. Every layer is given the same plan, which is sent to the GPU only once.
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

  void follow(const StepPlan& plan);
  const StagedSchedule& schedule_for(const AttentionShape& shape);

  Context* context_;
  // The rest is valid for this plan, during this epoch of the queue.
  StepPlan plan_;
  std::uint64_t epoch_ = 0;
  const int* slots_ = nullptr;
  std::deque<StagedSchedule> schedules_;
};

}  // namespace outrider::cuda
