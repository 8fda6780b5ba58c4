#pragma once

#include <memory>
#include <optional>
#include <string>

#include "outrider/options.h"
#include "speculation/draft_checkpoint.h"
#include "speculation/neural_proposer.h"

namespace outrider {

// A draft model or head, and all that a rank needs to know to build it.
struct DraftSpec {
  std::string name;
  std::string method;        // As requested. Empty is detected.
  std::string path;          // Empty for a head in the model's own checkpoint.
  bool has_weights = true;   // Otherwise they are made up.
  std::string quantization;  // Empty is the default.
  bool is_adaptive = true;
  BlockRequest block;
  bool is_on_first_rank = false;  // Rather than divided as the model is.
};

struct DeclaredProposer {
  std::string method;
  std::shared_ptr<NeuralProposer> proposer;
  std::unique_ptr<WeightLoader> weights;  // Yet to be loaded.
};

// Whether the proposer has files apart from the model's.
bool has_draft_checkpoint(const SpeculationOptions& options);

// Fetches the draft that the options name. Empty for the methods of lookup, and for none.
std::optional<DraftSpec> fetch_draft(const EngineOptions& options);

// The head in the model's own checkpoint, if there is one and the options leave the method open.
std::optional<DraftSpec> find_native_head(const EngineOptions& options, const Settings& config,
                                          const WeightLoader& weights);

// Checks it against the target. On the target's own rank, it shares the matrices that `target_weights` has too.
DeclaredProposer declare_proposer(const DraftSpec& spec, DraftTarget target, const WeightLoader& target_weights,
                                  Rank& rank);

}  // namespace outrider
