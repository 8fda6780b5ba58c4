#pragma once

#include <string>

#include "base/settings.h"
#include "models/layers/decoder_layer.h"
#include "models/weights/weight_loader.h"

namespace outrider {

// The router of a mixture of experts. It has an output for each of them.
Router load_router(const Settings& config, WeightLoader& loader, const std::string& module, int experts,
                   bool bias = false);

// Gives the layer a router named `block` + gate, and the gated MLPs under `block` + experts.
void add_experts(DecoderLayer& layer, const Settings& config, WeightLoader& loader, const std::string& block,
                 const MlpNames& names, int experts, int inner);

// Makes a router choose as DeepSeek's do: in V3's way, unless the config names another.
void load_gating(Router& router, const Settings& config, WeightLoader& loader, const std::string& module);

}  // namespace outrider
