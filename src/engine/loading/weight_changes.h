#pragma once

#include <string>

#include "engine/loading/loaded_model.h"

// Changes to a model that is being served, on a replica's thread. Nothing may use its caches, its adapters or its
// speculator meanwhile. They throw DeviceLost if no weights can be served any more.
namespace outrider {

struct NewWeights {
  ModelSpec model;
  std::optional<DraftSpec> draft;
};

// Of the sizes and times of its files. Zero if it has none, or none any more.
std::uint64_t stamp_weights(const ModelSpec& spec);

// Changes nothing. Throws Error unless the folder has weights for the model's config.
NewWeights plan_weight_update(const LoadedModel& loaded, const std::string& folder);
// If it throws Error, the old weights are loaded again.
void update_weights(const LoadedModel& loaded, Replica& replica, const NewWeights& update);

// Throws Error if its files have changed so that it could not be woken up.
void require_wakeable(const Replica& replica);
void put_to_sleep(const LoadedModel& loaded, Replica& replica);
// If it throws Error, the model sleeps on.
void wake_up(const LoadedModel& loaded, Replica& replica);

}  // namespace outrider
