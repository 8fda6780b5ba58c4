#include "engine/steps/launcher.h"

#include <algorithm>
#include <utility>

namespace outrider {

void Launcher::begin(std::span<const ScheduledSequence> scheduled) {
  scheduled_ = scheduled;
  plan_ = {};
  samplings_.clear();
  if (!scheduled.empty()) guesses_.clear();
}

void Launcher::add_updates(Sequence& sequence, SlotUpdates& updates) const {
  sequence.table.take_new_entries([&](int group, int index, int block) {
    if (group == BlockTable::kDraftGroup) return updates.draft_blocks.push_back({sequence.slot, index, block});
    updates.blocks.push_back({sequence.slot, index * pool_.paging().groups() + group, block});
  });
  const std::span<const TokenId> history = sequence.sampler.history();
  for (int& sent = sequence.sent_history; sent < std::ssize(history); ++sent)
    updates.history.push_back({sequence.slot, sent, history[sent]});
}

std::vector<Guess> Launcher::run(DraftPass pass, std::vector<RowSampling> samplings, Timing timing) {
  const int first = pass.first_future = next_future();
  const int count = pass.guesses = static_cast<int>(samplings.size());
  for (int i = 0; i < count; ++i)
    samplings_.push_back({pass.batch.sequences[i * pass.batch.sequences.size() / count].slot, std::move(samplings[i])});
  guesses_.resize(guesses_.size() + 2 * samplings.size(), {kNoToken, 0});
  pass.id = ++last_pass_;
  timings_[pass.id] = {std::move(timing), first, count};
  plan_.drafts.push_back(std::move(pass));
  if (waits_) {
    launch();
    collect();
  }
  const auto guess_at = [&](int future) {
    return waits_ ? guess_for(future) : std::pair(placeholder_for(future), 0.0F);
  };
  std::vector<Guess> guesses;
  for (int future = first; future < first + 2 * count; future += 2) {
    const auto [token, confidence] = guess_at(future);
    const auto [runner_up, runner_up_confidence] = guess_at(future + 1);
    guesses.push_back({token, confidence, runner_up, runner_up_confidence});
  }
  return guesses;
}

void Launcher::launch(std::optional<ForwardPass> forward) {
  if (!forward && plan_.drafts.empty()) return;
  StepPlan plan = std::exchange(plan_, {});
  std::vector<SlotSampling> samplings = std::exchange(samplings_, {});
  plan.copies = pool_.take_copies();
  plan.forward = std::move(forward);
  for (const ScheduledSequence& entry : scheduled_) add_updates(*entry.sequence, plan.updates);
  executor_.launch(std::move(plan), samplings, scheduled_.empty() ? std::function<bool()>() : goes_on_);
}

void Launcher::sample(Sampling sampling, const Step& step) {
  for (const Step::Entry& entry : step.entries) add_updates(*entry.sequence, sampling.plan.updates);
  first_guess_ = sampling.futures;
  guesses_.clear();
  executor_.sample(std::move(sampling.plan), sampling.samplings);
}

// The passes of a launch that failed may be missing, and their guesses are not asked for.
StepOutput Launcher::collect() {
  const std::map<std::uint64_t, DraftInFlight> passes = std::exchange(timings_, {});
  StepOutput output = executor_.collect();
  for (const auto& [id, result] : output.drafts) {
    const auto& [timing, first_future, count] = passes.at(id);
    const double seconds = std::exchange(carried_seconds_, 0) + result.seconds;
    if (timing.counts_with_next) carried_seconds_ = seconds;
    if (timing.model) timing.model->cost.observe(timing.work, seconds);
    for (int i = 0; i < std::min<int>(count, std::ssize(result.selections)); ++i) {
      const Selection& selection = result.selections[i];
      const int index = first_future - first_guess_ + 2 * i;
      if (index < 0 || index + 1 >= std::ssize(guesses_)) break;
      guesses_[index] = {selection.token, selection.confidence};
      guesses_[index + 1] = {selection.runner_up, selection.runner_up_confidence};
    }
  }
  return output;
}

}  // namespace outrider
