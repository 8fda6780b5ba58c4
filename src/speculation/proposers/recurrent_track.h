#pragma once

#include <memory>
#include <vector>

#include "speculation/neural_proposer.h"

namespace outrider {

// The recurrent states of a draft model, in pairs. A stream that finds none free is not drafted for until it does.
class RecurrentTracks {
 public:
  // Returns how many states that takes.
  int plan(int sequences);
  std::unique_ptr<NeuralProposer::Track> follow(const Stream& stream, int context, int block_size);

 private:
  class Track;

  int pairs_ = 0;
  std::vector<int> free_pairs_;
};

}  // namespace outrider
