#include "device/recent_plans.h"

#include <algorithm>
#include <tuple>

namespace outrider {
namespace {

bool have_same_places(const StepPlan& a, const StepPlan& b) {
  const auto of_row = [](const StepPlan::Row& row) { return std::tie(row.position, row.parent, row.slot); };
  const auto of_sequence = [](const StepPlan::Sequence& sequence) {
    return std::tie(sequence.first_row, sequence.chain_rows, sequence.rows, sequence.first_position, sequence.blocks);
  };
  return a.block_size == b.block_size && std::ranges::equal(a.rows, b.rows, {}, of_row, of_row) &&
         std::ranges::equal(a.sequences, b.sequences, {}, of_sequence, of_sequence);
}

}  // namespace

RecentPlans::Use RecentPlans::use(const StepPlan& plan) {
  static_assert(kKept == 2, "the one that is not the latest is the least recent");
  if (have_same_places(plan, plans_[latest_])) return {latest_, false};
  latest_ = 1 - latest_;
  const bool is_new = !have_same_places(plan, plans_[latest_]);
  if (is_new) plans_[latest_] = plan;
  return {latest_, is_new};
}

}  // namespace outrider
