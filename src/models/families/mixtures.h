#pragma once

#include <string>

#include "base/settings.h"
#include "models/blocks/experts.h"
#include "models/families/llama.h"
#include "models/weights/weight_loader.h"

namespace outrider {

bool is_dense_qwen_layer(const Settings& config, int index);

// The router of a mixture of experts. It has an output for each of them.
Router load_router(const Settings& config, WeightLoader& loader, const std::string& module, int experts,
                   bool bias = false);

// Gives `experts` as many gated MLPs as its router has outputs, from the tensors under `mixture`.
void load_expert_mlps(Experts& experts, WeightLoader& loader, const std::string& mixture, const MlpNames& names,
                      int inner);

// The experts of the layer `prefix`: a router named `module` + gate, and the gated MLPs under `module` + experts.
Experts load_experts(const Settings& config, WeightLoader& loader, const std::string& prefix, const std::string& module,
                     const LlamaLayerShape& shape, const MlpNames& names, int count, int inner);

// Makes a router choose as DeepSeek's do: in V3's way, unless the config names another.
void load_gating(Router& router, const Settings& config, WeightLoader& loader, const std::string& module);

// For a Family::Derive: the `first_k_dense_replace` that any `mlp_layer_types` stand for.
Settings derive_dense_layers(const Settings& config);
// What follows the attention in layer `index` of DeepSeek and its like: an MLP, or routed and shared experts.
void append_deepseek_mlp(Layer& layer, const Settings& config, WeightLoader& loader, const std::string& prefix,
                         const LlamaLayerShape& shape, int index);
// The layers after the last are those of multi-token prediction, which only its proposer loads.
void leave_out_mtp_layers(const Settings& config, WeightLoader& loader);

}  // namespace outrider
