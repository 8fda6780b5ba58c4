#pragma once

#include <memory>
#include <string>

#include "models/blocks/linear_attention.h"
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

}  // namespace outrider
