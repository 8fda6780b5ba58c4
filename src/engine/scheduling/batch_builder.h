#pragma once

#include <unordered_set>

#include "engine/scheduling/fair_share.h"
#include "engine/scheduling/scheduler.h"

namespace outrider {

// Gives out the rows of one step: to decoding sequences, then to prompts, and last to the sequences that yield.
class BatchBuilder {
 public:
  BatchBuilder(const SchedulerOptions& options, const CostModel& cost, const RequestGroups& groups,
               const Heaviness& heaviness, SamplingGate& gate, TowerScheduler* tower);

  // Returns whether it has got its row.
  bool add_decoding(RequestGroup& group, Sequence& sequence) { return add(group, sequence, 1); }
  // Or whether all its rows are in steps that are still in a pipeline.
  bool has(const Sequence& sequence) const { return served_.contains(&sequence) || sequence.pending() == 0; }
  // After the decoding sequences, and before any prompt.
  void add_tower_work();
  // How many rows are left, of that `part` of the light prompts' budget, for a sequence that is not decoding and does
  // not yield.
  int prompt_rows(const Sequence& sequence, double part = 1) const;
  void add_prompt(RequestGroup& group, Sequence& sequence, double part = 1);
  // Adds the sequences that yield.
  Batch finish();
  // Whether the first of those got no rows, for want of room for its whole prompt.
  bool has_passed_over() const { return has_passed_over_; }

 private:
  bool add(RequestGroup& group, Sequence& sequence, int rows);
  // What light calls wait for anyway.
  double light_seconds() const { return std::max(cost_.seconds(batch_.work), cost_.seconds(light_ahead_)); }
  void add_yielding(RequestGroup& group, double seconds, int rows);
  int rows_left(const Sequence& sequence, double part) const;
  int rows_within(const Sequence& sequence, double seconds, int least, int most) const;
  int free_rows() const;

  const SchedulerOptions& options_;
  const CostModel& cost_;
  const RequestGroups& groups_;
  const Heaviness& heaviness_;
  SamplingGate& gate_;
  TowerScheduler* tower_;
  Batch batch_;
  std::unordered_set<const Sequence*> served_;  // An admission can make a group heavy in the middle of a step.
  int decoding_rows_ = 0;
  int prompt_rows_ = 0;
  // These three count the steps that are ahead in a pipeline, as this one will be in their sequences' way.
  Work light_ahead_;
  bool has_streams_ = false;
  bool has_light_ = false;
  bool has_passed_over_ = false;
  bool is_over_budget_ = false;  // For the sake of an image, which only one may be.
};

}  // namespace outrider
