#include <nlohmann/json.hpp>

#include "checkpoint/gguf/model_file.h"
#include "checkpoint/gguf/tensor_changes.h"
#include "checkpoint/gguf/vocabulary.h"

namespace outrider::gguf {
namespace {

constexpr std::string_view kDeepseek4Modules = R"({
  "output_hc_fn.weight": "model.hc_head.hc_fn",
  "output_hc_base.weight": "model.hc_head.hc_base",
  "output_hc_scale.weight": "model.hc_head.hc_scale",
  "blk.#.hc_attn_fn.weight": "model.layers.#.attn_hc.fn",
  "blk.#.hc_attn_base.weight": "model.layers.#.attn_hc.base",
  "blk.#.hc_attn_scale.weight": "model.layers.#.attn_hc.scale",
  "blk.#.hc_ffn_fn.weight": "model.layers.#.ffn_hc.fn",
  "blk.#.hc_ffn_base.weight": "model.layers.#.ffn_hc.base",
  "blk.#.hc_ffn_scale.weight": "model.layers.#.ffn_hc.scale",
  "blk.#.attn_sinks.weight": "model.layers.#.self_attn.sinks",
  "blk.#.attn_q_a": "model.layers.#.self_attn.q_a_proj",
  "blk.#.attn_q_a_norm": "model.layers.#.self_attn.q_a_norm",
  "blk.#.attn_q_b": "model.layers.#.self_attn.q_b_proj",
  "blk.#.attn_kv": "model.layers.#.self_attn.kv_proj",
  "blk.#.attn_kv_a_norm": "model.layers.#.self_attn.kv_norm",
  "blk.#.attn_output_a": "model.layers.#.self_attn.o_a_proj",
  "blk.#.attn_output_b": "model.layers.#.self_attn.o_b_proj",
  "blk.#.attn_compressor_kv": "model.layers.#.self_attn.compressor.kv_proj",
  "blk.#.attn_compressor_gate": "model.layers.#.self_attn.compressor.gate_proj",
  "blk.#.attn_compressor_norm": "model.layers.#.self_attn.compressor.kv_norm",
  "blk.#.attn_compressor_ape.weight": "model.layers.#.self_attn.compressor.position_bias",
  "blk.#.indexer_compressor_kv": "model.layers.#.self_attn.compressor.indexer.kv_proj",
  "blk.#.indexer_compressor_gate": "model.layers.#.self_attn.compressor.indexer.gate_proj",
  "blk.#.indexer_compressor_norm": "model.layers.#.self_attn.compressor.indexer.kv_norm",
  "blk.#.indexer_compressor_ape.weight": "model.layers.#.self_attn.compressor.indexer.position_bias",
  "blk.#.indexer.attn_q_b": "model.layers.#.self_attn.compressor.indexer.q_b_proj",
  "blk.#.indexer.proj": "model.layers.#.self_attn.compressor.indexer.scorer.weights_proj",
  "blk.#.ffn_gate_tid2eid.weight": "model.layers.#.mlp.gate.tid2eid"})";
constexpr std::string_view kDeepseek4Keys = R"({
  "rope.dimension_count": "qk_rope_head_dim", "attention.q_lora_rank": "q_lora_rank",
  "attention.sliding_window": "sliding_window", "attention.output_group_count": "o_groups",
  "attention.output_lora_rank": "o_lora_rank", "attention.compress_ratios": "compress_ratios",
  "attention.compress_rope_freq_base": "compress_rope_theta", "attention.indexer.head_count": "index_n_heads",
  "attention.indexer.key_length": "index_head_dim", "attention.indexer.top_k": "index_topk",
  "hyper_connection.count": "hc_mult", "hyper_connection.sinkhorn_iterations": "hc_sinkhorn_iters",
  "expert_feed_forward_length": "intermediate_size", "expert_weights_scale": "routed_scaling_factor",
  "expert_weights_norm": "norm_topk_prob", "expert_gating_func": null})";

void describe_deepseek4(const ModelFile& file, Json& config) {
  const Settings& keys = file.keys();
  file.require_gating(Gating::kSqrtSoftplus);
  config["num_hash_layers"] = keys.integer("hash_layer_count").value_or(0);
  config["hc_eps"] = keys.number("hyper_connection.epsilon").value_or(0);
  // A file has the one limit for each layer and kind of expert.
  for (const char* key : {"swiglu_clamp_exp", "swiglu_clamp_shexp"}) {
    for (const double limit : numbers(keys, key)) {
      if (*config.emplace("swiglu_limit", limit).first != limit) file.refuse(key);
    }
  }
}

// This bias routes the tokens of images.
void restore_deepseek4(const ModelFile& /*file*/, TensorMap& tensors) {
  for_each_named(tensors, {".exp_probs_b_vl."}, [](CheckpointTensor& bias) { bias.is_spare = true; });
}

}  // namespace

extern const Architecture kDeepseek4{"deepseek4",        "deepseek_v4",    true, kDeepseek4Modules, kDeepseek4Keys,
                                     describe_deepseek4, restore_deepseek4};

}  // namespace outrider::gguf
