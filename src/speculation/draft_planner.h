#pragma once

#include <span>
#include <vector>

#include "speculation/drafting.h"

namespace outrider {

// What the target is about to run, before any drafts.
struct StepOutlook {
  const CostModel& cost;
  Work work;
  Work decoding;       // As if every sequence of the step were decoding.
  int spare_rows = 0;  // For drafts.
  int longest_chain = 0;
  int most_guesses = 0;  // Of a chain's tokens, how many a model may guess.
};

// Decides, for one step after another, what to guess and which guesses to verify.
//
// Time is priced in tokens, at the rate that the engine has lately achieved. Each choice (one more round of guesses,
// one more row to verify, feeding a draft model the prompt) is taken if it is expected to yield more than it costs.
// That maximises the long-run rate, and drafts nothing when nothing pays.
class DraftPlanner {
 public:
  // Sets each sequence's `levels` and `draft`.
  void plan(std::span<Drafting* const> sequences, const StepOutlook& outlook, DraftRunner& runner);
  // Lookup needs the latest token, so it guesses only if the device waits for the host for `idle_seconds`. What it
  // would have guessed for the step in flight tells whether that will pay.
  bool is_lookup_worth(std::span<Drafting* const> sequences, const StepOutlook& outlook, double idle_seconds);

 private:
  class Prices;
  class Step;

  // Of recent steps, each counted in units of a plain step.
  double tokens_ = 1;
  double time_ = 1;
  double probing_credit_ = 0;  // In seconds.
};

}  // namespace outrider
