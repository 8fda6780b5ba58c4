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

void restore_nemotron(const ModelFile& file, TensorMap& tensors) {
  for_each_named(tensors, {".A_log", ".D", ".mixer.norm."},
                 [](CheckpointTensor& tensor) { tensor.shape = {tensor.elements()}; });
  for_each_named(tensors, {".A_log"}, restore_decay);
  for_each_named(tensors, {".conv1d.weight"}, restore_convolution);
  separate_halves(tensors, file.head_dim());
}

}  // namespace

extern const Architecture kNemotronH{"nemotron_h",  "nemotron_h",      false,           kNemotronModules,
                                     kNemotronKeys, describe_nemotron, restore_nemotron};
extern const Architecture kNemotronHMoe{"nemotron_h_moe",  "nemotron_h",    true, kNemotronModules, kNemotronKeys,
                                        describe_nemotron, restore_nemotron};

}  // namespace outrider::gguf
