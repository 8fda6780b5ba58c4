#include <utility>

#include "models/families.h"
#include "models/families/llama.h"
#include "models/windows.h"

namespace outrider {
namespace {

// Llama with its projections fused in the checkpoint.
ModelParts build_phi3(const Settings& config, WeightLoader& loader, int max_model_len) {
  const LlamaLayerShape shape(config);
  const auto rope = std::make_shared<const Rope>(config, shape.heads.head_dim, max_model_len);
  return llama_model(config, loader, shape, [&](const std::string& prefix, int index) {
    Attention attention = llama_attention(loader, prefix, shape, rope,
                                          {.fused_query_key_value = true, .window = layer_window(config, index)});
    const Mlp mlp = fused_mlp(loader, prefix + "mlp.", shape.hidden, shape.inner);
    return layer_of(std::move(attention), FeedForward(shape.mlp_norm(loader, prefix), mlp, shape.activation));
  });
}

constexpr std::string_view kPhi3Defaults = R"({
  "vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192, "num_hidden_layers": 32,
  "num_attention_heads": 32, "max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
  "rms_norm_eps": 1e-5})";

}  // namespace

extern const Family kPhi3{.architecture = "Phi3ForCausalLM",
                          .model_type = "phi3",
                          .build = build_phi3,
                          .defaults = kPhi3Defaults,
                          .fixed = Family::kWindow,
                          .turns_part = true};

}  // namespace outrider
