// The hybrids of Mamba-2: Nemotron-H and Granite 4.
#include <cmath>
#include <nlohmann/json.hpp>

#include "checkpoint/gguf/model_file.h"
#include "checkpoint/gguf/tensor_changes.h"

namespace outrider::gguf {
namespace {

constexpr std::string_view kNemotronModules = R"({
  "token_embd": "model.embeddings",
  "output_norm": "model.norm_f",
  "blk.#.attn_norm": "model.layers.#.norm",
  "blk.#.attn_q": "model.layers.#.mixer.q_proj",
  "blk.#.attn_k": "model.layers.#.mixer.k_proj",
  "blk.#.attn_v": "model.layers.#.mixer.v_proj",
  "blk.#.attn_output": "model.layers.#.mixer.o_proj",
  "blk.#.ssm_in": "model.layers.#.mixer.in_proj",
  "blk.#.ssm_conv1d": "model.layers.#.mixer.conv1d",
  "blk.#.ssm_a": "model.layers.#.mixer.A_log",
  "blk.#.ssm_d": "model.layers.#.mixer.D",
  "blk.#.ssm_dt.bias": "model.layers.#.mixer.dt_bias",
  "blk.#.ssm_norm": "model.layers.#.mixer.norm",
  "blk.#.ssm_out": "model.layers.#.mixer.out_proj",
  "blk.#.ffn_up": "model.layers.#.mixer.up_proj",
  "blk.#.ffn_down": "model.layers.#.mixer.down_proj",
  "blk.#.ffn_gate_inp": "model.layers.#.mixer.gate",
  "blk.#.exp_probs_b.bias": "model.layers.#.mixer.gate.e_score_correction_bias",
  "blk.#.ffn_up.#": "model.layers.#.mixer.experts.#.up_proj",
  "blk.#.ffn_down.#": "model.layers.#.mixer.experts.#.down_proj",
  "blk.#.ffn_up_shexp": "model.layers.#.mixer.shared_experts.up_proj",
  "blk.#.ffn_down_shexp": "model.layers.#.mixer.shared_experts.down_proj",
  "blk.#.ffn_latent_down": "model.layers.#.mixer.fc1_latent_proj",
  "blk.#.ffn_latent_up": "model.layers.#.mixer.fc2_latent_proj"})";
// Its attention has no RoPE.
constexpr std::string_view kNemotronKeys = R"({
  "attention.layer_norm_epsilon": "layer_norm_epsilon", "ssm.conv_kernel": "conv_kernel",
  "ssm.state_size": "ssm_state_size", "ssm.group_count": "n_groups", "ssm.time_step_rank": "mamba_num_heads",
  "expert_feed_forward_length": "moe_intermediate_size", "moe_latent_size": "moe_latent_size",
  "expert_shared_feed_forward_length": "moe_shared_expert_intermediate_size", "expert_group_count": "n_group",
  "expert_group_used_count": "topk_group", "expert_weights_scale": "routed_scaling_factor",
  "expert_weights_norm": "norm_topk_prob", "rope.dimension_count": null})";

void describe_nemotron(const ModelFile& file, Json& config) {
  config["mamba_head_dim"] = file.keys().size("ssm.inner_size") / file.keys().size("ssm.time_step_rank");
  config["layers_block_type"] = file.layer_types(
      {{"ssm_a", "linear_attention"}, {"ffn_gate_inp.weight", "moe"}, {"ffn_up.weight", "mlp"}}, "full_attention");
}

// A name that ends with part_N is one of the matrices into which the converter has cut a module.
constexpr std::string_view kGraniteModules = R"({
  "blk.#.ssm_in": "model.layers.#.mamba.in_proj",
  "blk.#.ssm_conv1d": "model.layers.#.mamba.conv1d",
  "blk.#.ssm_a": "model.layers.#.mamba.A_log",
  "blk.#.ssm_d": "model.layers.#.mamba.D",
  "blk.#.ssm_dt.bias": "model.layers.#.mamba.dt_bias",
  "blk.#.ssm_norm": "model.layers.#.mamba.norm",
  "blk.#.ssm_out": "model.layers.#.mamba.out_proj",
  "blk.#.ffn_gate": "model.layers.#.shared_mlp.input_linear.part_0",
  "blk.#.ffn_up": "model.layers.#.shared_mlp.input_linear.part_1",
  "blk.#.ffn_down": "model.layers.#.shared_mlp.output_linear",
  "blk.#.ffn_gate_shexp": "model.layers.#.shared_mlp.input_linear.part_0",
  "blk.#.ffn_up_shexp": "model.layers.#.shared_mlp.input_linear.part_1",
  "blk.#.ffn_down_shexp": "model.layers.#.shared_mlp.output_linear",
  "blk.#.ffn_gate_inp": "model.layers.#.block_sparse_moe.gate",
  "blk.#.ffn_gate.#": "model.layers.#.block_sparse_moe.experts.#.gate_proj",
  "blk.#.ffn_up.#": "model.layers.#.block_sparse_moe.experts.#.up_proj",
  "blk.#.ffn_down.#": "model.layers.#.block_sparse_moe.experts.#.down_proj"})";
constexpr std::string_view kGraniteKeys = R"({
  "attention.scale": "attention_multiplier", "embedding_scale": "embedding_multiplier",
  "residual_scale": "residual_multiplier", "logit_scale": "logits_scaling", "ssm.conv_kernel": "mamba_d_conv",
  "ssm.state_size": "mamba_d_state", "ssm.group_count": "mamba_n_groups", "ssm.time_step_rank": "mamba_n_heads"})";

void describe_granite(const ModelFile& file, Json& config) {
  const Settings& keys = file.keys();
  const int experts = keys.integer("expert_count").value_or(0);
  const int hidden = keys.size("embedding_length");
  const int inner = keys.size("ssm.inner_size", hidden);
  if (inner % hidden != 0) file.refuse("ssm.inner_size");
  const std::optional<int> dense = experts > 0 ? std::nullopt : std::optional(keys.size("feed_forward_length"));
  config.emplace("attention_multiplier", 1 / std::sqrt(file.head_dim()));
  // This key is the switch of RoPE.
  const bool rotates = keys.flag("rope.scaling.finetuned").value_or(true);
  config.update({{"position_embedding_type", rotates ? "rope" : "nope"},
                 {"layer_types", file.layer_types({{"ssm_a", "linear_attention"}}, "full_attention")},
                 {"num_local_experts", experts},
                 {"shared_intermediate_size", keys.size("expert_shared_feed_forward_length", dense)},
                 {"mamba_expand", inner / hidden},
                 {"mamba_conv_bias", file.any_layer_has("ssm_conv1d.bias")},
                 {"mamba_proj_bias", file.any_layer_has("ssm_in.bias")}});
}

void restore_mamba(const ModelFile& file, TensorMap& tensors) {
  for_each_named(tensors, {".A_log", ".D", ".mixer.norm.", ".mamba.norm."},
                 [](CheckpointTensor& tensor) { tensor.shape = {tensor.elements()}; });
  for_each_named(tensors, {".A_log"}, restore_decay);
  for_each_named(tensors, {".conv1d.weight"}, restore_convolution);
  separate_halves(tensors, file.head_dim());
}

constexpr Architecture granite(std::string_view name, bool has_experts) {
  return {name, "granitemoehybrid", has_experts, kGraniteModules, kGraniteKeys, describe_granite, restore_mamba};
}

}  // namespace

extern const Architecture kNemotronH{"nemotron_h",  "nemotron_h",      false,        kNemotronModules,
                                     kNemotronKeys, describe_nemotron, restore_mamba};
extern const Architecture kNemotronHMoe{"nemotron_h_moe", "nemotron_h",      true,         kNemotronModules,
                                        kNemotronKeys,    describe_nemotron, restore_mamba};

extern const Architecture kGraniteHybrid = granite("granitehybrid", false);
extern const Architecture kGraniteHybridMoe = granite("granitehybrid", true);
// The converter's names for those whose layers all attend.
extern const Architecture kGranite = granite("granite", false);
extern const Architecture kGraniteMoe = granite("granitemoe", true);

}  // namespace outrider::gguf
