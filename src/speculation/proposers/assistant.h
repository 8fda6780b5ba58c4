#pragma once

#include <memory>

#include "speculation/draft_checkpoint.h"
#include "speculation/neural_proposer.h"

namespace outrider {

// Gemma 4's assistant: a few narrow layers that attend to the model's own cache, and so have no prompt to catch up
// with.
std::unique_ptr<NeuralProposer> make_assistant_proposer(const Settings& config, WeightLoader& loader,
                                                        const DraftTarget& target);

}  // namespace outrider
