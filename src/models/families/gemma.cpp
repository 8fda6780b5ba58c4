#include <cmath>
#include <utility>

#include "base/error.h"
#include "models/config.h"
#include "models/families.h"
#include "models/families/llama.h"
#include "models/windows.h"

namespace outrider {
namespace {

constexpr int kGemmaHeadDim = 256;

// Gemma 3 normalizes queries and keys where Gemma 2 caps their products, and its sliding layers have their own RoPE.
ModelParts build_gemma(const Settings& config, WeightLoader& loader, int max_model_len, bool is_third) {
  if (config.is_set("use_bidirectional_attention"))
    fail("{} sets use_bidirectional_attention, so it describes an embedding model; choose one that generates text",
         config.origin());
  LlamaLayerShape shape(config, kGemmaHeadDim);
  shape.activation = read_activation(config, "hidden_activation", "gelu_pytorch_tanh");
  shape.norm_offset = 1;
  const int head_dim = shape.heads.head_dim;
  const auto rope = std::make_shared<const Rope>(config, head_dim, max_model_len);
  const auto sliding_rope =
      is_third ? std::make_shared<const Rope>(read_sliding_rope_settings(config), head_dim, max_model_len) : rope;

  const bool bias = config.flag("attention_bias").value_or(false);
  ModelParts parts = llama_model(config, loader, shape, [&](const std::string& prefix, int index) {
    Attention attention = llama_attention(loader, prefix, shape, is_sliding_layer(config, index) ? sliding_rope : rope,
                                          {.query_key_value_bias = bias,
                                           .output_bias = bias,
                                           .head_norms = is_third,
                                           .window = layer_window(config, index)});
    attention.core.scale = static_cast<float>(1 / std::sqrt(config.positive("query_pre_attn_scalar", kGemmaHeadDim)));
    attention.core.cap = is_third ? 0 : read_cap(config, "attn_logit_softcapping");
    if (is_third) attention.core.sight = kSightOfImages;
    attention.output_norm = shape.norm(loader, prefix + "post_attention_layernorm");
    FeedForward mlp{shape.norm(loader, prefix + "pre_feedforward_layernorm"),
                    gated_mlp(loader, prefix + "mlp.", shape.hidden, shape.inner, false), shape.activation};
    mlp.output_norm = shape.norm(loader, prefix + "post_feedforward_layernorm");
    return layer_of(std::move(attention), std::move(mlp));
  });
  parts.embedding_scale = std::sqrt(static_cast<float>(shape.hidden));
  parts.head = parts.head.with_cap(read_cap(config, "final_logit_softcapping"));
  return parts;
}

ModelParts build_gemma2(const Settings& config, WeightLoader& loader, int max_model_len) {
  return build_gemma(config, loader, max_model_len, false);
}

ModelParts build_gemma3(const Settings& config, WeightLoader& loader, int max_model_len) {
  if (find_family(config).model_type == "gemma3" && config.has("final_logit_softcapping")) {
    fail(
        "{} sets final_logit_softcapping, which for Gemma3ForConditionalGeneration vLLM applies and Transformers does "
        "not; set it to null with --hf-overrides",
        config.origin());
  }
  return build_gemma(config, loader, max_model_len, true);
}

constexpr std::string_view kGemma2Defaults = R"({
  "vocab_size": 256000, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
  "num_attention_heads": 8, "num_key_value_heads": 4, "max_position_embeddings": 8192, "sliding_window": 4096,
  "tie_word_embeddings": true, "attn_logit_softcapping": 50, "final_logit_softcapping": 30})";
constexpr std::string_view kGemma3Defaults = R"({
  "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
  "num_attention_heads": 8, "num_key_value_heads": 4, "max_position_embeddings": 131072, "sliding_window": 4096,
  "tie_word_embeddings": true, "sliding_window_pattern": 6, "rope_theta": 1e6, "rope_local_base_freq": 1e4,
  "rope_parameters": {"full_attention": {"rope_type": "default"}, "sliding_attention": {"rope_type": "default"}}})";

}  // namespace

extern const Family kGemma2{.architecture = "Gemma2ForCausalLM",
                            .model_type = "gemma2",
                            .build = build_gemma2,
                            .defaults = kGemma2Defaults,
                            .fixed = Family::kAlternating,
                            .sliding = Family::Sliding::kAllButLast,
                            .reads_layer_types = true};
extern constexpr Family kGemma3Text{.architecture = "Gemma3ForCausalLM",
                                    .model_type = "gemma3_text",
                                    .build = build_gemma3,
                                    .defaults = kGemma3Defaults,
                                    .fixed = Family::kWindow,
                                    .sliding = Family::Sliding::kAllButLast,
                                    .reads_layer_types = true};
extern const Family kGemma3 = kGemma3Text.inside({.architecture = "Gemma3ForConditionalGeneration",
                                                  .model_type = "gemma3",
                                                  .towers = {"vision_tower.", "multi_modal_projector."}});

}  // namespace outrider
