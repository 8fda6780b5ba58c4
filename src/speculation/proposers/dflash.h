#pragma once

#include <memory>

#include "speculation/draft_checkpoint.h"
#include "speculation/neural_proposer.h"

namespace outrider {

// DFlash, DFlash 2 and DSpark: layers that guess a block of tokens in one pass, from a cache of the target's states.
std::unique_ptr<NeuralProposer> make_dflash_proposer(const Settings& config, WeightLoader& loader,
                                                     const DraftTarget& target);

}  // namespace outrider
