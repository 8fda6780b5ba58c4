#pragma once

#include <functional>
#include <vector>

#include "engine/scheduling/scheduler.h"
#include "models/model.h"
#include "speculation/speculator.h"

namespace outrider {

// What steps work with, and what they add up.
struct StepContext {
  StepContext(Model& target, Speculator* drafts, BlockPool& blocks);

  Model& model;
  Speculator* speculator;  // Null without speculation.
  BlockPool& pool;
  CostModel cost;
  std::function<void()> between_layers;  // May throw, to abandon the step.
  EngineStats totals;
  Scratch tapped;
  Scratch chosen_states;
  Scratch logits;
};

// Drafts for the batch, runs it through the model, and commits the tokens that the model chooses.
// Returns the number of rows that ran.
int run_step(StepContext& context, const Batch& batch);

}  // namespace outrider
