#pragma once

#include <functional>
#include <map>
#include <span>
#include <vector>

#include "engine/steps/planning.h"
#include "runner/executor.h"

namespace outrider {

// Gives the executor a step's plans, with whatever has changed in its sequences' slots. It numbers the futures: a
// sampling's come first, and then those of the next step's guesses.
class Launcher final : public DraftRunner {
 public:
  // It `waits` for each draft pass if that costs nothing. `goes_on` is asked between layers.
  Launcher(Executor& executor, BlockPool& pool, bool waits, std::function<bool()> goes_on)
      : executor_(executor), pool_(pool), waits_(waits), goes_on_(std::move(goes_on)) {}

  bool waits() const override { return waits_; }

  // Starts on a plan, to which draft passes may be added. The sequences must last until it is launched. With none, its
  // passes are those of sequences that have ended, and cannot be abandoned.
  void begin(std::span<const ScheduledSequence> scheduled);
  void launch(std::optional<ForwardPass> forward = {});
  void sample(Sampling sampling, const Step& step);

  bool has_drafts_in_flight() const { return !timings_.empty(); }
  // Draft models learn from it what their passes took.
  StepOutput collect();
  // Of a future that has been collected.
  std::pair<TokenId, float> guess_for(int future) const { return guesses_.at(future - first_guess_); }

 private:
  struct DraftInFlight {
    Timing timing;
    int first_future = 0;
    int guesses = 0;
  };

  int next_future() const override { return first_guess_ + static_cast<int>(guesses_.size()); }
  std::vector<Guess> run(DraftPass pass, std::vector<RowSampling> samplings, Timing timing) override;
  void add_updates(Sequence& sequence, SlotUpdates& updates) const;

  Executor& executor_;
  BlockPool& pool_;
  bool waits_;
  std::function<bool()> goes_on_;
  std::span<const ScheduledSequence> scheduled_;
  StepPlan plan_;
  std::vector<SlotSampling> samplings_;  // Of the plan's guesses.
  std::uint64_t last_pass_ = 0;
  std::map<std::uint64_t, DraftInFlight> timings_;
  double carried_seconds_ = 0;
  int first_guess_ = 0;
  std::vector<std::pair<TokenId, float>> guesses_;  // For each future from that one.
};

}  // namespace outrider
