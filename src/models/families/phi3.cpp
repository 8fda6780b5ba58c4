#include <utility>

#include "models/families.h"
#include "models/families/llama.h"
#include "models/weights/tensor_views.h"
#include "models/windows.h"

namespace outrider {

// Llama with its projections fused in the checkpoint.
ModelParts build_phi3(const Settings& config, WeightLoader& loader, int max_model_len) {
  const LlamaLayerShape shape(config);
  const auto rope = std::make_shared<const Rope>(config, shape.heads.head_dim, max_model_len);
  return llama_model(config, loader, shape, [&](const std::string& prefix, int index) {
    Attention attention = llama_attention(loader, prefix, shape, rope,
                                          {.fused_query_key_value = true, .window = layer_window(config, index)});
    const Mlp mlp{loader.rearranged({prefix + "mlp.gate_up_proj", 2 * shape.inner}, shape.hidden,
                                    {consecutive(0, shape.inner), consecutive(shape.inner, shape.inner)},
                                    WeightLoader::Layout::kGated),
                  loader.linear({{prefix + "mlp.down_proj", shape.hidden}}, shape.inner)};
    return layer_of(std::move(attention), FeedForward(shape.mlp_norm(loader, prefix), mlp, shape.activation));
  });
}

}  // namespace outrider
