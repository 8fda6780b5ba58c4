#include "models/placement.h"

#include <algorithm>

namespace outrider {

void place(Model& model, const WeightLoader& weights, const Placement& placement, int stage,
           const std::set<const void*>& lent) {
  using Place = ShardedWeight::Place;
  Backbone& backbone = model.backbone();
  const parallel::Range own = placement.layers_of(stage);
  const auto put = [&](const std::vector<Linear>& matrices, Place place) {
    for (const Linear& matrix : matrices)
      matrix.put(place == Place::kOtherStage && lent.contains(matrix.key()) ? Place::kDevice : place);
  };
  if (stage > 0) put(weights.matrices(), Place::kOtherStage);
  for (int layer = 0; layer < backbone.layers(); ++layer) {
    const Place place = layer >= own.first && layer < own.end() ? Place::kDevice : Place::kOtherStage;
    const bool is_offloaded = place == Place::kDevice && std::ranges::count(placement.host_experts, layer) > 0;
    put(backbone.matrices(layer), place);
    put(backbone.expert_matrices(layer), is_offloaded ? Place::kHost : place);
  }
  backbone.keep_stage(own);
}

}  // namespace outrider
