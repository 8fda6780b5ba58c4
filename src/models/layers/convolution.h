#pragma once

#include <string>
#include <vector>

#include "models/layers/forward_context.h"

namespace outrider {

class WeightLoader;

// A causal convolution of each of this rank's channels.
struct Convolution {
  // `own` has the module's channel for each of those.
  Convolution(WeightLoader& loader, const Module& module, int taps, const std::vector<int>& own, Activation function);

  // With the history of the block that is running.
  void apply(const ForwardContext& context, Rows input, Rows output) const;

  Buffer weights;
  Buffer bias;  // May be null.
  Activation activation;
};

}  // namespace outrider
