#pragma once

#include <memory>

#include "speculation/draft_checkpoint.h"
#include "speculation/neural_proposer.h"

namespace outrider {

// A decoder layer that reads each token together with the target's state before it.
std::unique_ptr<NeuralProposer> make_eagle_proposer(const Settings& config, WeightLoader& loader,
                                                    const DraftTarget& target);
std::unique_ptr<NeuralProposer> make_eagle3_proposer(const Settings& config, WeightLoader& loader,
                                                     const DraftTarget& target);
// Multi-token prediction is such a head too, trained along with its model.
std::unique_ptr<NeuralProposer> make_mtp_proposer(const Settings& config, WeightLoader& loader,
                                                  const DraftTarget& target);

}  // namespace outrider
