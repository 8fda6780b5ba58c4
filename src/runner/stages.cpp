// What a ModelRunner does as a stage of a pipeline.

#include <algorithm>

#include "base/error.h"
#include "runner/model_runner.h"

namespace outrider {

// Stages may pad a pass differently, so only its `count` own rows travel.
std::array<Rows, 4> ModelRunner::activations(StageRows rows, int count) const {
  std::array all{rows.residual, rows.layer_inputs, tapped_, routed_};
  for (Rows& some : all) some.count = std::min(some.count, count);
  return all;
}

// A rank that has failed sends none.
void ModelRunner::take_over(const Handover& handover, StageRows rows) {
  const auto targets = activations(rows, std::numeric_limits<int>::max());
  for (std::size_t i = 0; i < handover.activations.size(); ++i) {
    const std::vector<float>& values = handover.activations[i];
    if (values.empty()) continue;
    rank_.attempt([&] {
      rank_.device().upload(values, targets[i].slice(0, static_cast<int>(values.size() / targets[i].width)));
    });
  }
}

void ModelRunner::run_stage(Handover& handover, const std::function<bool()>& goes_on) {
  const ForwardBatch& batch = handover.forward.value().batch;
  StageRows rows = run_forward(*handover.forward, goes_on, is_first_stage() ? nullptr : &handover);
  if (model_.backbone().is_last_stage()) rows = {rows.residual.slice(0, static_cast<int>(batch.output_rows.size()))};
  handover.seconds += forward_.get().seconds;
  handover.activations.clear();
  for (const Rows& some : activations(rows, batch.size()))
    rank_.attempt([&] {
      handover.activations.push_back(some.is_empty() ? std::vector<float>() : rank_.device().download(some));
    });
}

// The pass has come back, with the residual of its output rows.
void ModelRunner::end_round(std::uint64_t serial) {
  const Handover handover = pipeline_->receive(serial);
  rank_.attempt([&] {
    if (!handover.error.empty()) fail("{}", handover.error);
  });
  const ForwardPass& pass = handover.forward.value();
  make_room_for_taps(pass, pass.batch.size());
  const StageRows rows{model_.stage_rows(static_cast<int>(pass.batch.output_rows.size())).residual};
  take_over(handover, rows);
  const std::vector<AdaptedRows> adapted = adapted_rows(pass.batch, pass.adapters, &RankAdapter::model);
  states_ = model_.normalize(rows.residual, select_adapted_rows(adapted, pass.batch.output_rows));
  std::promise<PassResult> result;
  result.set_value({.seconds = handover.seconds});
  forward_ = result.get_future();
}

void ModelRunner::defer_accepted(const SamplingPlan& plan) {
  if (plan.paths.empty() && (plan.drafted.empty() || limits_.states == 0)) return;
  int count = 0;
  for (const DraftTree& tree : plan.trees) count = std::max(count, tree.results + DraftTree::futures_for(tree.depth));
  rank_.attempt([&] {
    pipeline_->defer(Handover::Accepted{plan.serial, plan.paths, plan.drafted,
                                        rank_.device().download({futures(), 1, count, count, DType::kInt32})});
  });
}

void ModelRunner::apply(const Handover::SlotChanges& changes) {
  for (const auto [from, to] : changes.copies) model_.recurrent_cache().copy(from, to);
  update_slots(changes.updates);
  rank_.run(WriteIntsOp{std::exchange(writes_, {})});
}

void ModelRunner::apply(const Handover::Accepted& accepted) {
  const auto count = static_cast<int>(accepted.futures.size());
  rank_.device().upload(accepted.futures, {futures(), 1, count, count, DType::kInt32});
  model_.recurrent_cache().select_pass(accepted.serial);
  keep_accepted(accepted.paths, 0, accepted.drafted);
}

void ModelRunner::relay(Handover& handover) {
  // These are of sequences that go on, so none can be done without.
  try {
    for (const Handover::Change& change : handover.changes) std::visit([this](const auto& one) { apply(one); }, change);
    rank_.raise_failure();
  } catch (const std::exception& error) {
    throw DeviceLost(error.what());
  }
  if (!handover.forward) return rank_.device().synchronize();
  try {
    in_step([&] { run_stage(handover, {}); });
  } catch (const DeviceLost&) {
    throw;
  } catch (const std::exception& error) {
    if (handover.error.empty()) handover.error = fmt::format("in stage {}: {}", pipeline_->stage(), error.what());
  }
}

}  // namespace outrider
