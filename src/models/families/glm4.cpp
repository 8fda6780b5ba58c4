#include <utility>

#include "base/error.h"
#include "models/families.h"
#include "models/families/mixtures.h"

namespace outrider {

extern const Family kDeepseekV3;

namespace {

// GLM-4-0414 and GLM-Z1, which normalize each branch after it too.
ModelParts build_glm4(const Settings& config, WeightLoader& loader, int max_model_len) {
  const LlamaLayerShape shape(config);
  const auto rope = std::make_shared<const Rope>(config, shape.heads.head_dim, max_model_len);
  const LlamaVariant variant{.query_key_value_bias = config.flag("attention_bias").value_or(false)};
  return llama_model(config, loader, shape, [&](const std::string& prefix, int /*index*/) {
    Attention attention = llama_attention(loader, prefix, shape, rope, variant);
    attention.interleaved = true;
    attention.output_norm = shape.norm(loader, prefix + "post_self_attn_layernorm");
    FeedForward mlp{shape.mlp_norm(loader, prefix), fused_mlp(loader, prefix + "mlp.", shape.hidden, shape.inner),
                    shape.activation};
    mlp.output_norm = shape.norm(loader, prefix + "post_mlp_layernorm");
    return layer_of(std::move(attention), std::move(mlp));
  });
}

// GLM-4.5 to 4.7: DeepSeek-V3's experts after ordinary attention.
auto glm4_moe_layers(const Settings& config, WeightLoader& loader, int max_model_len) {
  const LlamaLayerShape shape(config);
  const auto rope = std::make_shared<const Rope>(config, shape.heads.head_dim, max_model_len);
  const LlamaVariant variant{.query_key_value_bias = config.flag("attention_bias").value_or(false),
                             .head_norms = config.flag("use_qk_norm").value_or(false)};
  return [&config, &loader, shape, rope, variant](const std::string& prefix, int index) {
    Layer layer = layer_of(llama_attention(loader, prefix, shape, rope, variant));
    append_deepseek_mlp(layer, config, loader, prefix, shape, index);
    return layer;
  };
}

ModelParts build_glm4_moe(const Settings& config, WeightLoader& loader, int max_model_len) {
  leave_out_mtp_layers(config, loader);
  return llama_model(config, loader, LlamaLayerShape(config), glm4_moe_layers(config, loader, max_model_len));
}

MtpModule build_glm4_moe_mtp(const Settings& config, WeightLoader& loader, int max_model_len) {
  return mtp_module(loader, LlamaLayerShape(config),
                    glm4_moe_layers(config, loader, max_model_len)("mtp.", config.size("num_hidden_layers")));
}

// GLM-4.7-Flash is DeepSeek-V3, but for a config that lists its dense layers.
ModelParts build_glm4_moe_lite(const Settings& config, WeightLoader& loader, int max_model_len) {
  return kDeepseekV3.build(config, loader, max_model_len);
}

MtpModule build_glm4_moe_lite_mtp(const Settings& config, WeightLoader& loader, int max_model_len) {
  return kDeepseekV3.build_mtp(config, loader, max_model_len);
}

Settings derive_glm4_moe_lite(const Settings& config) {
  return Settings::parse(R"({"first_k_dense_replace": 1})", "").patched(derive_dense_layers(config));
}

constexpr std::string_view kGlm4Defaults = R"({
  "vocab_size": 151552, "hidden_size": 4096, "intermediate_size": 13696, "num_hidden_layers": 40,
  "num_attention_heads": 32, "num_key_value_heads": 2, "head_dim": 128, "max_position_embeddings": 131072,
  "rms_norm_eps": 1.5625e-7, "attention_bias": true, "partial_rotary_factor": 0.5})";
constexpr std::string_view kGlm4MoeDefaults = R"({
  "vocab_size": 151552, "hidden_size": 4096, "intermediate_size": 10944, "num_hidden_layers": 46,
  "num_attention_heads": 96, "num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
  "partial_rotary_factor": 0.5, "moe_intermediate_size": 1408, "n_routed_experts": 128, "n_shared_experts": 1,
  "num_experts_per_tok": 8, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1, "norm_topk_prob": true})";
constexpr std::string_view kGlm4MoeLiteDefaults = R"({
  "vocab_size": 154880, "hidden_size": 2048, "intermediate_size": 10240, "num_hidden_layers": 47,
  "num_attention_heads": 20, "max_position_embeddings": 202752, "rms_norm_eps": 1e-5, "q_lora_rank": 768,
  "kv_lora_rank": 512, "qk_nope_head_dim": 192, "qk_rope_head_dim": 64, "v_head_dim": 256, "rope_interleave": true,
  "moe_intermediate_size": 1536, "n_routed_experts": 64, "n_shared_experts": 1, "num_experts_per_tok": 4,
  "n_group": 1, "topk_group": 1, "routed_scaling_factor": 1.8, "norm_topk_prob": true})";
constexpr std::string_view kGlm4MoeFixed = R"({"use_sliding_window": false, "mlp_bias": false, "moe_layer_freq": 1})";

}  // namespace

extern const Family kGlm4{.architecture = "Glm4ForCausalLM",
                          .model_type = "glm4",
                          .build = build_glm4,
                          .defaults = kGlm4Defaults,
                          .fixed = Family::kNoWindow,
                          .turns_part = true};
extern const Family kGlm4Moe{.architecture = "Glm4MoeForCausalLM",
                             .model_type = "glm4_moe",
                             .build = build_glm4_moe,
                             .defaults = kGlm4MoeDefaults,
                             .fixed = kGlm4MoeFixed,
                             .aliases = R"({"num_local_experts": "n_routed_experts"})",
                             .turns_part = true,
                             .build_mtp = build_glm4_moe_mtp};
extern const Family kGlm4MoeLite{
    .architecture = "Glm4MoeLiteForCausalLM",
    .model_type = "glm4_moe_lite",
    .build = build_glm4_moe_lite,
    .defaults = kGlm4MoeLiteDefaults,
    .fixed = kGlm4MoeFixed,
    .aliases = R"({"num_local_experts": "n_routed_experts", "head_dim": "qk_rope_head_dim"})",
    .build_mtp = build_glm4_moe_lite_mtp,
    .derive = derive_glm4_moe_lite};

}  // namespace outrider
