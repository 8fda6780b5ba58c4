#include "models/families.h"
#include "models/families/llama.h"
#include "models/weights/tensor_views.h"
#include "models/windows.h"

namespace outrider {

// Llama with its projections fused in the checkpoint.
ModelParts build_phi3(const Settings& config, WeightLoader& loader, int max_model_len) {
  const LlamaLayerShape shape(config);
  const Rope rope(config, shape.heads.head_dim, max_model_len);
  return llama_model(config, loader, shape, {rope}, [&](const std::string& prefix, int index) {
    DecoderLayer layer =
        llama_attention(loader, prefix, shape, {.fused_query_key_value = true, .window = layer_window(config, index)});
    layer.mlps = {{loader.rearranged({prefix + "mlp.gate_up_proj", 2 * shape.inner}, shape.hidden,
                                     {consecutive(0, shape.inner), consecutive(shape.inner, shape.inner)},
                                     WeightLoader::Layout::kGated),
                   loader.linear({{prefix + "mlp.down_proj", shape.hidden}}, shape.inner)}};
    return layer;
  });
}

}  // namespace outrider
