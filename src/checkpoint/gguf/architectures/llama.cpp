// Llama, and those that differ from it in little.
#include <nlohmann/json.hpp>

#include "checkpoint/gguf/model_file.h"
#include "checkpoint/gguf/tensor_changes.h"

namespace outrider::gguf {
namespace {

void restore_llama(const ModelFile& file, TensorMap& tensors) { separate_halves(tensors, file.head_dim()); }

void describe_phi3(const ModelFile& file, Json& config) {
  config["partial_rotary_factor"] = file.rotary_share();
  config["original_max_position_embeddings"] =
      file.keys().size("rope.scaling.original_context_length", file.keys().size("context_length"));
}

// With sections, the converter has moved features about for the sake of images.
void describe_glm4(const ModelFile& file, Json& config) {
  if (file.keys().has("rope.dimension_sections")) file.refuse("rope.dimension_sections");
  config.update(
      {{"partial_rotary_factor", file.rotary_share()}, {"attention_bias", file.any_layer_has("attn_q.bias")}});
}

void describe_minimax(const ModelFile& file, Json& config) {
  file.require_gating(Gating::kSigmoid);
  config["partial_rotary_factor"] = file.rotary_share();
}

// Ministral 3 is the one whose queries grow with the position.
void describe_mistral3(const ModelFile& file, Json& config) {
  const Settings& keys = file.keys();
  Json& scaling = config["rope_scaling"];
  if (const double all = keys.number("rope.scaling.yarn_log_multiplier").value_or(0); all > 0 && !scaling.is_null())
    scaling.update({{"mscale", 1}, {"mscale_all_dim", all}});
  const double beta = keys.number("attention.temperature_scale").value_or(0);
  if (beta == 0) return;
  if (scaling.is_null()) file.refuse("attention.temperature_scale");
  scaling["llama_4_scaling_beta"] = beta;
  config["model_type"] = "ministral3";
}

// OLMo 3 is the one with a window.
void describe_olmo(const ModelFile& file, Json& config) {
  if (!config.contains("sliding_window")) return;
  const auto unscaled = [](double base) { return Json{{"rope_type", "default"}, {"rope_theta", base}}; };
  config["model_type"] = "olmo3";
  config["rope_parameters"] = {
      {"full_attention", unscaled(file.rope_base())},
      {"sliding_attention", unscaled(file.keys().positive("rope.freq_base_swa", file.rope_base()))}};
  if (file.keys().has("attention.sliding_window_pattern")) config["layer_types"] = file.sliding_layer_types();
}

constexpr std::string_view kMixtralModules = R"({
  "blk.#.ffn_gate_inp": "model.layers.#.block_sparse_moe.gate",
  "blk.#.exp_probs_b.bias": "model.layers.#.block_sparse_moe.e_score_correction_bias",
  "blk.#.ffn_gate.#": "model.layers.#.block_sparse_moe.experts.#.w1",
  "blk.#.ffn_up.#": "model.layers.#.block_sparse_moe.experts.#.w3",
  "blk.#.ffn_down.#": "model.layers.#.block_sparse_moe.experts.#.w2"})";

constexpr Architecture qwen3_moe(std::string_view name) {
  return {.name = name,
          .model_type = "qwen3_moe",
          .has_experts = true,
          .keys = R"({"expert_feed_forward_length": "moe_intermediate_size"})",
          .describe = [](const ModelFile& /*file*/, Json& config) { config["norm_topk_prob"] = true; }};
}

}  // namespace

// Mistral's models are stored so too.
extern const Architecture kLlama{.name = "llama", .model_type = "llama", .restore = restore_llama};

extern const Architecture kMixtral{.name = "llama",
                                   .model_type = "mixtral",
                                   .has_experts = true,
                                   .modules = kMixtralModules,
                                   .keys = R"({"attention.sliding_window": "sliding_window"})",
                                   .restore = restore_llama};

extern const Architecture kPhi3{
    .name = "phi3",
    .model_type = "phi3",
    .modules = R"({
  "blk.#.attn_qkv": "model.layers.#.self_attn.qkv_proj",
  "blk.#.ffn_up": "model.layers.#.mlp.gate_up_proj"})",
    .keys = R"({"attention.sliding_window": "sliding_window", "rope.dimension_count": null})",
    .describe = describe_phi3};

extern const Architecture kQwen2{.name = "qwen2", .model_type = "qwen2"};
extern const Architecture kQwen3{.name = "qwen3", .model_type = "qwen3"};
extern const Architecture kQwen3Moe = qwen3_moe("qwen3moe");
// On text alone, their sections of RoPE all turn alike.
extern const Architecture kQwen3Vl{.name = "qwen3vl", .model_type = "qwen3"};
extern const Architecture kQwen3VlMoe = qwen3_moe("qwen3vlmoe");

extern const Architecture kSmolLm3{.name = "smollm3", .model_type = "smollm3", .restore = restore_llama};

extern const Architecture kMistral3{.name = "mistral3",
                                    .model_type = "llama",
                                    .keys = R"({"attention.temperature_scale": null})",
                                    .describe = describe_mistral3,
                                    .restore = restore_llama};

extern const Architecture kOlmo2{.name = "olmo2",
                                 .model_type = "olmo2",
                                 .keys = R"({"attention.sliding_window": "sliding_window"})",
                                 .describe = describe_olmo};

extern const Architecture kGlm4{.name = "glm4",
                                .model_type = "glm4",
                                .modules = R"({
  "blk.#.post_attention_norm": "model.layers.#.post_self_attn_layernorm",
  "blk.#.post_ffw_norm": "model.layers.#.post_mlp_layernorm",
  "blk.#.ffn_up": "model.layers.#.mlp.gate_up_proj"})",
                                .keys = R"({"rope.dimension_count": null})",
                                .describe = describe_glm4};

extern const Architecture kMiniMaxM2{.name = "minimax-m2",
                                     .model_type = "minimax_m2",
                                     .has_experts = true,
                                     .modules = kMixtralModules,
                                     .keys = R"({"rope.dimension_count": null, "expert_gating_func": null})",
                                     .describe = describe_minimax};

}  // namespace outrider::gguf
