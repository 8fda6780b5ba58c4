#include <utility>

#include "models/families.h"
#include "models/families/llama.h"
#include "models/windows.h"

namespace outrider {
namespace {

// Each branch is normalized after it rather than before. OLMo 3 adds sliding layers, whose RoPE is never scaled.
ModelParts build_olmo(const Settings& config, WeightLoader& loader, int max_model_len) {
  const LlamaLayerShape shape(config);
  const int head_dim = shape.heads.head_dim;
  const auto rope = std::make_shared<const Rope>(config, head_dim, max_model_len);
  const auto sliding_rope = std::make_shared<const Rope>(read_sliding_rope_settings(config), head_dim, max_model_len);
  const bool bias = config.flag("attention_bias").value_or(false);
  return llama_model(config, loader, shape, [&](const std::string& prefix, int index) {
    Attention attention = llama_attention(loader, prefix, shape, is_sliding_layer(config, index) ? sliding_rope : rope,
                                          {.attention_norm = false,
                                           .query_key_value_bias = bias,
                                           .output_bias = bias,
                                           .whole_norms = true,
                                           .window = layer_window(config, index)});
    attention.output_norm = shape.norm(loader, prefix + "post_attention_layernorm");
    FeedForward mlp{std::nullopt, gated_mlp(loader, prefix + "mlp.", shape.hidden, shape.inner, false),
                    shape.activation};
    mlp.output_norm = shape.norm(loader, prefix + "post_feedforward_layernorm");
    return layer_of(std::move(attention), std::move(mlp));
  });
}

constexpr std::string_view kOlmo2Defaults = R"({
  "vocab_size": 50304, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
  "num_attention_heads": 32, "max_position_embeddings": 2048, "rms_norm_eps": 1e-5})";
constexpr std::string_view kOlmo3Defaults = R"({
  "vocab_size": 50304, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
  "num_attention_heads": 32, "max_position_embeddings": 2048, "rms_norm_eps": 1e-5, "sliding_window": 4096,
  "rope_theta": 5e5,
  "rope_parameters": {"full_attention": {"rope_type": "default"}, "sliding_attention": {"rope_type": "default"}}})";
constexpr std::string_view kOlmo3Fixed = R"({
  "use_sliding_window": true, "sliding_window_pattern": 4, "rope_local_base_freq": 5e5})";

}  // namespace

extern const Family kOlmo2{.architecture = "Olmo2ForCausalLM",
                           .model_type = "olmo2",
                           .build = build_olmo,
                           .defaults = kOlmo2Defaults,
                           .fixed = Family::kNoWindow};
extern const Family kOlmo3{.architecture = "Olmo3ForCausalLM",
                           .model_type = "olmo3",
                           .build = build_olmo,
                           .defaults = kOlmo3Defaults,
                           .fixed = kOlmo3Fixed,
                           .sliding = Family::Sliding::kAllButLast,
                           .reads_layer_types = true};

}  // namespace outrider
