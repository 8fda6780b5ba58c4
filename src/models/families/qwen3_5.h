#pragma once

#include <memory>
#include <string>

#include "models/blocks/experts.h"
#include "models/blocks/linear_attention.h"
#include "models/blocks/shared_expert.h"
#include "models/families/llama.h"

// The blocks of Qwen3-Next and its descendants, for the layer `prefix`.
namespace outrider {

// Its norms multiply by one more than their weights.
LlamaLayerShape qwen_hybrid_shape(const Settings& config);

Attention qwen_gated_attention(const Settings& config, WeightLoader& loader, const std::string& prefix,
                               const LlamaLayerShape& shape, std::shared_ptr<const Rope> rope,
                               bool has_input_norm = true);
// With the four input projections of Qwen3.5.
LinearAttention::Description describe_delta_net(const Settings& config, const std::string& prefix,
                                                const LlamaLayerShape& shape);

Experts load_qwen_experts(const Settings& config, WeightLoader& loader, const std::string& prefix,
                          const LlamaLayerShape& shape, std::optional<Norm> norm);
GatedSharedExpert load_qwen_shared_expert(const Settings& config, WeightLoader& loader, const std::string& prefix,
                                          const LlamaLayerShape& shape, std::optional<Norm> norm);

// Every `full_attention_interval`-th layer attends, unless the config lists them.
Settings derive_qwen_hybrid(const Settings& config);

}  // namespace outrider
