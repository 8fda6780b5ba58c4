#pragma once

#include <set>
#include <vector>

#include "models/model.h"
#include "models/weights/weight_loader.h"

namespace outrider {

// Where a model's layers run. The first stage also has all that is no part of a layer.
struct Placement {
  std::vector<int> stage_ends;    // The layer after each stage's last.
  std::vector<int> host_experts;  // The layers whose experts are in the host's memory.

  int stages() const { return static_cast<int>(stage_ends.size()); }
  parallel::Range layers_of(int stage) const {
    const int first = stage == 0 ? 0 : stage_ends[stage - 1];
    return {first, stage_ends[stage] - first};
  }
};

// Before its weights are loaded. The first stage keeps the matrices that are `lent` to a draft, wherever their layer
// is.
void place(Model& model, const WeightLoader& weights, const Placement& placement, int stage,
           const std::set<const void*>& lent);

}  // namespace outrider
