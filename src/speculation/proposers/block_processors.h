#pragma once

#include <memory>

#include "base/settings.h"
#include "speculation/neural_proposer.h"

// What makes each guess of a block depend on the one before it.
namespace outrider {

class BlockProcessor : public NeuralProposer::LogitsProcessor {
 public:
  // For all the guesses of a block.
  virtual void add_to(PassSize& size, int guesses) const = 0;
  virtual void plan_buffers(BufferPlan& plan) = 0;
};

// DSpark's Markov head and confidence head, or DFlash 2's candidate selector, for the logits of `head`. Null if the
// config has none.
std::unique_ptr<BlockProcessor> load_block_processor(const Settings& config, WeightLoader& loader, const Linear& head,
                                                     int vocab_size);

}  // namespace outrider
