#pragma once

#include <vector>

#include "outrider/token.h"

// Apart from output.h, whose variant CUDA 12.2 cannot compile.
namespace outrider {

struct Logprob {
  TokenId token = kNoToken;
  float logprob = 0;
  int rank = 0;  // From 1.

  bool operator==(const Logprob&) const = default;
};

// One position's token, and the likeliest tokens there from best to worst (which may include it).
struct TokenLogprobs {
  Logprob chosen;
  std::vector<Logprob> top;

  bool operator==(const TokenLogprobs&) const = default;
};

}  // namespace outrider
