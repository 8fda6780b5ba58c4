#include <algorithm>
#include <nlohmann/json.hpp>

#include "checkpoint/gguf/model_file.h"
#include "checkpoint/gguf/tensor_changes.h"

namespace outrider::gguf {
namespace {

constexpr std::string_view kLfmModules = R"({
  "token_embd_norm": "model.embedding_norm",
  "output_norm": "model.embedding_norm",
  "blk.#.attn_norm": "model.layers.#.operator_norm",
  "blk.#.attn_output": "model.layers.#.self_attn.out_proj",
  "blk.#.attn_q_norm": "model.layers.#.self_attn.q_layernorm",
  "blk.#.attn_k_norm": "model.layers.#.self_attn.k_layernorm",
  "blk.#.shortconv.conv": "model.layers.#.conv.conv",
  "blk.#.shortconv.in_proj": "model.layers.#.conv.in_proj",
  "blk.#.shortconv.out_proj": "model.layers.#.conv.out_proj",
  "blk.#.ffn_norm": "model.layers.#.ffn_norm",
  "blk.#.ffn_gate": "model.layers.#.feed_forward.w1",
  "blk.#.ffn_up": "model.layers.#.feed_forward.w3",
  "blk.#.ffn_down": "model.layers.#.feed_forward.w2",
  "blk.#.ffn_gate_inp": "model.layers.#.feed_forward.gate",
  "blk.#.exp_probs_b.bias": "model.layers.#.feed_forward.expert_bias",
  "blk.#.ffn_gate.#": "model.layers.#.feed_forward.experts.#.w1",
  "blk.#.ffn_up.#": "model.layers.#.feed_forward.experts.#.w3",
  "blk.#.ffn_down.#": "model.layers.#.feed_forward.experts.#.w2"})";
constexpr std::string_view kLfmKeys = R"({
  "attention.layer_norm_rms_epsilon": "norm_eps", "shortconv.l_cache": "conv_L_cache", "expert_count": "num_experts",
  "expert_feed_forward_length": "moe_intermediate_size", "expert_weights_scale": "routed_scaling_factor",
  "expert_gating_func": null})";

void describe_lfm(const ModelFile& file, Json& config) {
  if (file.keys().integer("attention.sliding_window").value_or(0) != 0) file.refuse("attention.sliding_window");
  file.require_gating(Gating::kSigmoid);
  config.update({{"layer_types", file.layer_types({{"shortconv.conv.weight", "conv"}}, "full_attention")},
                 {"block_auto_adjust_ff_dim", false},
                 {"num_dense_layers", file.keys().integer("leading_dense_block_count").value_or(0)},
                 {"use_expert_bias", file.any_layer_has("exp_probs_b.bias")}});
}

void describe_lfm3(const ModelFile& file, Json& config) {
  const Json windows = file.sliding_layer_types();
  Json types = file.layer_types({{"shortconv.conv.weight", "conv"}}, "full_attention");
  for (std::size_t layer = 0; layer < std::min(types.size(), windows.size()); ++layer) {
    if (types[layer] != "conv") types[layer] = windows[layer];
  }
  config.update({{"layer_types", types},
                 {"rope_parameters", file.rope_by_layer_type()},
                 {"use_sandwich_norm", file.any_layer_has("post_ffw_norm.weight")},
                 {"use_attention_gate", file.any_layer_has("attn_gate.weight")}});
}

void restore_lfm(const ModelFile& /*file*/, TensorMap& tensors) {
  for_each_named(tensors, {".conv.conv.weight"}, restore_convolution);
}

}  // namespace

extern constexpr Architecture kLfm2{"lfm2", "lfm2", false, kLfmModules, kLfmKeys, describe_lfm, restore_lfm};
extern const Architecture kLfm2Moe{"lfm2moe", "lfm2_moe", true, kLfmModules, kLfmKeys, describe_lfm, restore_lfm};
extern const Architecture kLfm3{.name = "lfm3",
                                .model_type = "lfm3",
                                .modules = R"({
  "blk.#.attn_output": "model.layers.#.self_attn.o_proj",
  "blk.#.attn_q_norm": "model.layers.#.self_attn.q_norm",
  "blk.#.attn_k_norm": "model.layers.#.self_attn.k_norm",
  "blk.#.attn_gate": "model.layers.#.self_attn.g_proj",
  "blk.#.post_attention_norm": "model.layers.#.post_operator_norm",
  "blk.#.post_ffw_norm": "model.layers.#.post_ffn_norm"})",
                                .keys = R"({"attention.sliding_window": "sliding_window", "rope_freqs.weight": null})",
                                .describe = describe_lfm3,
                                .restore = restore_lfm,
                                .base = &kLfm2};

}  // namespace outrider::gguf
