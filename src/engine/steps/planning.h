#pragma once

#include <optional>
#include <vector>

#include "engine/steps/step.h"

// Turns a batch of sequences into the runners' plans.
namespace outrider {

// Their drafts must have been proposed. It changes no sequence. `tower` may be null.
ForwardPass plan_forward(const Batch& batch, TowerScheduler* tower, Step& step);

struct Sampling {
  SamplingPlan plan;
  std::vector<SlotSampling> samplings;
  int futures = 0;  // That it takes.
};

// Once the step before has been committed, so that every token and draft is known. From here on the step is in flight:
// its sequences count its rows as computed, and its first token as theirs.
Sampling plan_sampling(Step& step, const std::optional<TypicalAcceptance>& typical);

}  // namespace outrider
