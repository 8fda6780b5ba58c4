#pragma once

#include <vector>

#include "parallel/rank.h"

namespace outrider {

// Runs a mixture whose experts are in the host's memory, for rows that are on a GPU. They cross once each way.
class HostExperts {
 public:
  // The input, the scores and any list must lie side by side, and the input is overwritten. The rows from `real_rows`
  // on are padding, for which no expert is read.
  void run(Rank& rank, const ExpertsOp& op, int real_rows);

 private:
  // Copies of the gating's.
  std::vector<float> bias_;
  std::vector<float> expert_scales_;
};

}  // namespace outrider
