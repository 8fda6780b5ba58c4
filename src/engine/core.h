#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/stopwatch.h"
#include "engine/loading/loaded_model.h"
#include "engine/scheduling/offloader.h"
#include "engine/search/beam_searches.h"
#include "engine/steps/launcher.h"
#include "engine/steps/mask_budget.h"

namespace outrider {

// Schedules, launches and commits steps, on one thread:
//
//     schedule n+1 -> launch n+1 -> collect n -> commit n -> sample n+1 -> schedule n+2 ...
//
// A device that shares the host's cores gains nothing from that, so there each step is committed before the next.
// So it is in a pipeline, where a step is sampled only once as many have been launched as there are stages.
class EngineCore {
 public:
  struct Hooks {
    std::function<void()> on_scheduled;
    std::function<bool()> goes_on;  // Asked between layers. A step is also abandoned once all its requests are aborted.
    std::function<void()> on_copied;  // From another thread, when a sequence may have been waiting for the second tier.
  };

  struct Outcome {
    int rows = 0;                     // Of the step that was committed, if any.
    bool is_blocked = false;          // Every sequence is waiting for its adapter or its prefix.
    std::vector<Sequence*> advanced;  // They may have more to tell.
    std::vector<std::unique_ptr<Sequence>> ended;
  };

  // Its counters go on from `earlier`.
  EngineCore(const LoadedModel& loaded, Replica& replica, const EngineOptions& options, Hooks hooks = {},
             EngineStats earlier = {});

  void add(std::unique_ptr<Sequence> sequence) { scheduler_.add(std::move(sequence)); }
  bool has_steps() const { return in_flight_ || !launched_.empty(); }
  bool has_work() const {
    return has_steps() || scheduler_.running() + scheduler_.waiting() > 0 || (offloader_ && offloader_->has_work());
  }
  // That the steps under way should take together.
  double expected_seconds() const;
  // A step that fails ends its own sequences. Throws only DeviceLost.
  Outcome step();
  // Commits the oldest step that is under way, if there is one, and launches no other.
  Outcome drain();
  // Once none is: hands the sequences over as though they were preempted, for another core. None may be a beam.
  Sequences release();
  // Ends the matching sequences, wherever they are.
  std::vector<std::unique_ptr<Sequence>> end(const std::function<bool(const Sequence&)>& matches, FinishReason reason,
                                             const std::string& error = {});

  int waiting() const { return scheduler_.waiting(); }
  EngineStats stats() const;

 private:
  StepOutlook prepare_drafts(const Batch& batch, std::vector<Drafting*>& drafting);
  bool needs_tokens();
  std::optional<Step> launch();
  bool launch_tower();
  void sample_oldest();
  void drop_entries(const std::function<bool(const Step::Entry&)>& matches);
  void drop_ended();
  std::optional<Step> collect();
  Outcome settle(const std::optional<Step>& done);
  Sequences without_beams(Sequences removed);
  void finish_drafting(const Step& step);
  bool goes_on() const;

  Executor& executor_;
  int replica_;
  Speculator* speculator_;  // Both are null without their feature.
  Residency* adapters_;
  Hooks hooks_;
  bool overlaps_;
  int most_rows_;  // With drafts.
  int most_drafts_;
  BlockPool pool_;
  CostModel cost_;
  std::unique_ptr<TowerScheduler> tower_;  // May be null.
  std::unique_ptr<Offloader> offloader_;   // So may this.
  Scheduler scheduler_;
  BeamSearches searches_{scheduler_};
  MaskBudget masks_;
  Launcher launcher_;
  EngineStats totals_;

  Batch batch_;  // The latest, while it is being launched.
  std::uint64_t last_serial_ = 0;
  std::deque<Step> launched_;      // And not yet sampled.
  std::optional<Step> in_flight_;  // Sampled, and not yet committed.
  bool has_tower_in_flight_ = false;
  std::optional<Stopwatch> since_collect_;
  double host_seconds_ = 0;  // From one step's results to the next one's launch, lately.
};

}  // namespace outrider
