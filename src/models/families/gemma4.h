#pragma once

#include <string>

#include "base/settings.h"
#include "models/backbone.h"
#include "models/weights/weight_loader.h"

namespace outrider {

// Gemma 4's layers for a draft, whose attention is not causal. `config` is a text model's, and need not be complete.
// With a `lender`, they have no cache, and each reads that of its last layer of their type.
Backbone gemma4_draft_layers(const Settings& config, WeightLoader& loader, const std::string& prefix, int max_model_len,
                             const ModelCache* lender);

}  // namespace outrider
