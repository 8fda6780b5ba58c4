#pragma once

#include <memory>
#include <optional>
#include <span>

#include "outrider/options.h"
#include "speculation/draft_planner.h"
#include "speculation/drafting.h"

namespace outrider {

// Drafts tokens for the engine's running sequences.
class Speculator {
 public:
  Speculator(const SpeculationOptions& options, std::unique_ptr<Proposer> proposer);

  int longest_chain() const { return longest_chain_; }
  // The most rows that one sequence's draft can have.
  int largest_draft() const;
  const Proposer::Needs& needs() const { return needs_; }
  std::optional<TypicalAcceptance> typical_acceptance() const { return typical_; }
  void allocate_cache(int blocks, int block_size);

  std::unique_ptr<Drafting> follow(Stream stream, int computed, const DraftChoice& choice = {}, int tenant = 0);
  // Sets the `draft` of each sequence of a step.
  void propose(std::span<Drafting* const> sequences, StepOutlook outlook);
  // After the step, in which the sequence emitted its last `emitted` tokens.
  void advance(Drafting& sequence, int emitted, const Progress& progress);
  void finish(Drafting& sequence);

 private:
  void propose_fixed_chains(std::span<Drafting* const> sequences, int& spare_rows);

  SpeculationOptions options_;
  Proposer::Needs needs_;
  int longest_chain_;
  std::optional<TypicalAcceptance> typical_;
  std::unique_ptr<Proposer> lookup_;  // Either may be null.
  std::shared_ptr<DraftModel> model_;
  std::shared_ptr<Acceptances> acceptance_ = std::make_shared<Acceptances>();
  DraftPlanner planner_;
};

}  // namespace outrider
