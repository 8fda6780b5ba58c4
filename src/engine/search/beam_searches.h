#pragma once

#include <map>
#include <memory>

#include "engine/scheduling/scheduler.h"
#include "engine/search/beam_sequences.h"

namespace outrider {

// Moves the beam searches on between steps, and keeps their sequences from the clients.
class BeamSearches {
 public:
  explicit BeamSearches(Scheduler& scheduler) : scheduler_(scheduler) {}

  // For each sequence of a step that has been committed.
  void note(const Sequence& sequence);
  // Returns whether any may have discarded sequences, which are yet to be removed.
  bool advance();
  // Replaces the beams among sequences that have been removed: by nothing, or once their search is over, by its
  // samples. One that was not discarded ends its search. Returns whether one has, which discards its others.
  bool conclude(Sequences& removed, EngineStats& totals);

 private:
  Scheduler& scheduler_;
  std::map<RequestId, std::shared_ptr<Submission>> under_way_;  // Those of which some beam has offered.
};

}  // namespace outrider
