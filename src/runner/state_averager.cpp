#include "runner/state_averager.h"

#include <bit>
#include <vector>

namespace outrider {

void StateAverager::plan_buffers(BufferPlan& plan) {
  plan.add_storage(sums_, slots_, width_);
  plan.add_activations(means_, slots_, width_);
  plan.add_storage(shares_, slots_, 1);
}

Rows StateAverager::add(Rows states, std::span<const SamplingPlan::Pool> pools) {
  const Rows sums = sums_.rows(slots_, width_);
  std::vector<FutureInt> first_rows;
  std::vector<int> beginning;
  std::vector<FutureInt> ending;
  for (const SamplingPlan::Pool& pool : pools) {
    if (pool.total > 0) ending.push_back({pool.slot});
    if (!pool.begins) continue;
    first_rows.push_back({pool.first_output});
    beginning.push_back(pool.slot);
  }
  if (!beginning.empty()) rank_.run(GatherOp{states, {first_rows}, sums, beginning});
  for (const SamplingPlan::Pool& pool : pools) {
    if (const int taken = pool.begins ? 1 : 0; pool.outputs > taken)
      rank_.run(CopyOp{states.slice(pool.first_output + taken, pool.outputs - taken), sums.slice(pool.slot, 1), true});
  }

  const Rows means = means_.rows(static_cast<int>(ending.size()), width_);
  if (means.is_empty()) return means;
  const Rows shares = shares_.rows(means.count, 1);
  std::vector<WriteIntsOp::Write> writes;
  for (const SamplingPlan::Pool& pool : pools) {
    if (pool.total > 0)
      writes.push_back(
          {shares.row<int>(static_cast<int>(writes.size())), std::bit_cast<int>(1 / static_cast<float>(pool.total))});
  }
  rank_.run(WriteIntsOp{writes});
  rank_.run(GatherOp{sums, {ending}, means});
  rank_.run(MultiplyOp{means, shares, Activation::kNone, false, means});
  return means;
}

}  // namespace outrider
