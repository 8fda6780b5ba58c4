#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "outrider/options.h"
#include "speculation/draft_planner.h"
#include "speculation/drafting.h"

namespace outrider {

// Drafts tokens for the engine's running sequences.
class Speculator {
 public:
  // `model` is null for the methods of lookup.
  Speculator(const SpeculationOptions& options, std::shared_ptr<NeuralProposer> model);

  // These are for one sequence, and known before any proposer is: the rows of a draft, and the guesses of a model.
  static int most_drafts(const SpeculationOptions& options);
  static int most_guesses(const SpeculationOptions& options);

  int longest_chain() const { return longest_chain_; }
  // The most rows that one sequence's draft can have.
  int largest_draft() const;
  const NeuralProposer::Needs& needs() const { return needs_; }
  std::optional<TypicalAcceptance> typical_acceptance() const { return typical_; }

  std::unique_ptr<Drafting> follow(Stream stream, int computed, const DraftChoice& choice = {},
                                   std::int64_t tenant = 0);
  // Whether to commit the step in flight before the next is planned, though the device then idles for `idle_seconds`.
  bool needs_tokens(std::span<Drafting* const> sequences, StepOutlook outlook, double idle_seconds);
  // Sets the `draft` of each sequence of a step.
  void propose(std::span<Drafting* const> sequences, StepOutlook outlook, DraftRunner& runner);

  // Replaces the draft's placeholders. `guess_for(future)` has the token and the confidence.
  static void resolve(Drafting& sequence, const std::function<std::pair<TokenId, float>(int future)>& guess_for);
  // The draft is being verified as `tree`, if the step emits any token.
  static void launch(Drafting& sequence, const std::optional<DraftTree>& tree);
  // After that step, in which the sequence emitted its last `emitted` tokens.
  static void advance(Drafting& sequence, int emitted, int computed, int accepted_chain);
  // While it still holds its blocks.
  static void finish(Drafting& sequence, DraftRunner& runner);

 private:
  std::vector<Drafting*> eligible_among(std::span<Drafting* const> sequences, const StepOutlook& outlook) const;
  StepOutlook with_limits(StepOutlook outlook) const;
  void propose_fixed_chains(std::span<Drafting* const> sequences, int& spare_rows, DraftRunner& runner) const;

  SpeculationOptions options_;
  NeuralProposer::Needs needs_;
  int longest_chain_;
  std::optional<TypicalAcceptance> typical_;
  std::unique_ptr<LookupProposer> lookup_;  // Either may be null.
  std::shared_ptr<DraftModel> model_;
  std::shared_ptr<Acceptances> acceptance_ = std::make_shared<Acceptances>();
  DraftPlanner planner_;
};

}  // namespace outrider
