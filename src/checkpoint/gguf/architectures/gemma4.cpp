#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "checkpoint/gguf/model_file.h"

namespace outrider::gguf {
namespace {

constexpr std::string_view kGemma4Modules = R"({
  "per_layer_token_embd": "model.embed_tokens_per_layer",
  "per_layer_model_proj": "model.per_layer_model_projection",
  "per_layer_proj_norm": "model.per_layer_projection_norm",
  "blk.#.inp_gate": "model.layers.#.per_layer_input_gate",
  "blk.#.proj": "model.layers.#.per_layer_projection",
  "blk.#.post_norm": "model.layers.#.post_per_layer_input_norm",
  "blk.#.layer_output_scale.weight": "model.layers.#.layer_scalar",
  "blk.#.ffn_norm": "model.layers.#.pre_feedforward_layernorm",
  "blk.#.pre_ffw_norm_2": "model.layers.#.pre_feedforward_layernorm_2",
  "blk.#.post_ffw_norm_1": "model.layers.#.post_feedforward_layernorm_1",
  "blk.#.post_ffw_norm_2": "model.layers.#.post_feedforward_layernorm_2",
  "blk.#.ffn_gate_inp": "model.layers.#.router.proj",
  "blk.#.ffn_gate_inp.scale": "model.layers.#.router.scale",
  "blk.#.ffn_down_exps.scale": "model.layers.#.router.per_expert_scale",
  "blk.#.ffn_gate.#": "model.layers.#.experts.#.gate_proj",
  "blk.#.ffn_up.#": "model.layers.#.experts.#.up_proj",
  "blk.#.ffn_down.#": "model.layers.#.experts.#.down_proj"})";
// The plain keys of heads are those of the full layers.
constexpr std::string_view kGemma4Keys = R"({
  "attention.key_length_swa": "head_dim", "attention.sliding_window": "sliding_window",
  "attention.shared_kv_layers": "num_kv_shared_layers", "final_logit_softcapping": "final_logit_softcapping",
  "expert_count": "num_experts", "expert_used_count": "top_k_experts",
  "expert_feed_forward_length": "moe_intermediate_size", "attention.value_length_swa": null,
  "rope.dimension_count_swa": null, "rope_freqs.weight": null})";

void describe_gemma4(const ModelFile& file, Json& config) {
  const int sliding_width = file.keys().size("attention.key_length_swa");
  if (file.keys().size("rope.dimension_count_swa", sliding_width) != sliding_width)
    file.refuse("rope.dimension_count_swa");
  const Json types = file.sliding_layer_types();
  Json own = Json::object();
  for (int layer = 0; layer < std::ssize(types); ++layer) {
    const int key_heads = file.size_at("attention.head_count_kv", layer);
    if (types[layer] == "sliding_attention") {
      config["num_key_value_heads"] = key_heads;
      continue;
    }
    if (own.empty()) config["attention_k_eq_v"] = !file.has_tensor(fmt::format("blk.{}.attn_v.weight", layer));
    own[std::to_string(layer)] = {{"head_dim", file.head_dim()}, {"num_key_value_heads", key_heads}};
  }
  config.update(
      {{"layer_types", types},
       {"per_layer_config", own},
       {"rope_parameters", file.rope_by_layer_type()},
       {"vocab_size_per_layer_input", config["vocab_size"]},
       {"hidden_size_per_layer_input", file.keys().integer("embedding_length_per_layer_input").value_or(0)},
       {"use_double_wide_mlp", file.size_at("feed_forward_length", file.layers() - 1) != config["intermediate_size"]},
       {"enable_moe_block", config.contains("num_experts")}});
  // No file says so, but only in the small models, which have inputs for each layer, is an image read causally.
  if (config["hidden_size_per_layer_input"] == 0) config["use_bidirectional_attention"] = "vision";
}

}  // namespace

extern const Architecture kGemma4{"gemma4", "gemma4_text", false, kGemma4Modules, kGemma4Keys, describe_gemma4};
extern const Architecture kGemma4Moe{"gemma4", "gemma4_text", true, kGemma4Modules, kGemma4Keys, describe_gemma4};

}  // namespace outrider::gguf
