#pragma once

#include <memory>
#include <string>

#include "outrider/options.h"
#include "speculation/draft_checkpoint.h"
#include "speculation/proposer.h"

namespace outrider {

struct DeclaredProposer {
  std::string method;
  std::unique_ptr<Proposer> proposer;     // Null for the method "none".
  std::unique_ptr<WeightLoader> weights;  // Yet to be loaded. Null for a proposer that has none.
};

// Whether the proposer has files apart from the model's.
bool has_draft_checkpoint(const SpeculationOptions& options);

// Fetches and checks the proposer that the options name. On the target's own device, it shares the matrices that
// `target_weights` has too.
DeclaredProposer declare_proposer(const EngineOptions& options, const DraftTarget& target,
                                  const WeightLoader& target_weights, Device& device);

}  // namespace outrider
