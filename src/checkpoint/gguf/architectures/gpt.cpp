// GPT-2, GPT-NeoX and gpt-oss.
#include <nlohmann/json.hpp>

#include "checkpoint/gguf/model_file.h"
#include "checkpoint/gguf/tensor_changes.h"

namespace outrider::gguf {
namespace {

// Transformers keeps its unquantized matrices as [inputs, outputs].
void restore_gpt2(const ModelFile& /*file*/, TensorMap& tensors) {
  for_each_named(tensors, {".c_"}, [](CheckpointTensor& tensor) {
    if (tensor.shape.size() == 2 && !tensor.codes) tensor = tensor.transposed();
  });
}

void describe_gpt_neox(const ModelFile& file, Json& config) {
  config["partial_rotary_factor"] = config["rotary_pct"] = file.rotary_share();
  config["rotary_emb_base"] = file.rope_base();
  config["use_parallel_residual"] = file.keys().flag("use_parallel_residual").value_or(true);
}

// The converter sorts each head's rows into queries, keys and values.
void restore_gpt_neox(const ModelFile& file, TensorMap& tensors) {
  const std::int64_t head_dim = file.head_dim();
  for_each_named(tensors, {".query_key_value."}, [=](CheckpointTensor& tensor) {
    reorder_rows(tensor, 3 * head_dim, [=, width = tensor.shape.front() / 3](std::int64_t row) {
      const std::int64_t run = row / head_dim;
      return run % 3 * width + run / 3 * head_dim + row % head_dim;
    });
  });
}

void describe_gpt_oss(const ModelFile& file, Json& config) {
  const Settings& keys = file.keys();
  if (keys.positive("rope.freq_base_swa", file.rope_base()) != file.rope_base()) file.refuse("rope.freq_base_swa");
  if (keys.has("attention.sliding_window_pattern")) config["layer_types"] = file.sliding_layer_types();
  // The converter drops this setting, which every gpt-oss has. Without any scaling, the family's default would apply.
  Json& scaling = config["rope_scaling"];
  if (scaling.is_null()) scaling["rope_type"] = "default";
  if (scaling["rope_type"] == "yarn") scaling.emplace("truncate", false);
}

}  // namespace

extern const Architecture kGpt2{.name = "gpt2",
                                .model_type = "gpt2",
                                .modules = R"({
  "token_embd": "transformer.wte",
  "position_embd": "transformer.wpe",
  "output_norm": "transformer.ln_f",
  "blk.#.attn_norm": "transformer.h.#.ln_1",
  "blk.#.attn_qkv": "transformer.h.#.attn.c_attn",
  "blk.#.attn_output": "transformer.h.#.attn.c_proj",
  "blk.#.ffn_norm": "transformer.h.#.ln_2",
  "blk.#.ffn_up": "transformer.h.#.mlp.c_fc",
  "blk.#.ffn_down": "transformer.h.#.mlp.c_proj"})",
                                .keys = R"({
  "embedding_length": "n_embd", "feed_forward_length": "n_inner", "block_count": "n_layer",
  "attention.head_count": "n_head", "context_length": "n_positions",
  "attention.layer_norm_epsilon": "layer_norm_epsilon"})",
                                .restore = restore_gpt2};

extern const Architecture kGptNeox{
    .name = "gptneox",
    .model_type = "gpt_neox",
    .modules = R"({
  "token_embd": "gpt_neox.embed_in",
  "output_norm": "gpt_neox.final_layer_norm",
  "output": "embed_out",
  "blk.#.attn_norm": "gpt_neox.layers.#.input_layernorm",
  "blk.#.attn_qkv": "gpt_neox.layers.#.attention.query_key_value",
  "blk.#.attn_output": "gpt_neox.layers.#.attention.dense",
  "blk.#.ffn_norm": "gpt_neox.layers.#.post_attention_layernorm",
  "blk.#.ffn_up": "gpt_neox.layers.#.mlp.dense_h_to_4h",
  "blk.#.ffn_down": "gpt_neox.layers.#.mlp.dense_4h_to_h"})",
    .keys = R"({"attention.layer_norm_epsilon": "layer_norm_eps", "rope.dimension_count": null})",
    .describe = describe_gpt_neox,
    .restore = restore_gpt_neox};

extern const Architecture kGptOss{.name = "gpt-oss",
                                  .model_type = "gpt_oss",
                                  .has_experts = true,
                                  .modules = R"({
  "blk.#.attn_sinks.weight": "model.layers.#.self_attn.sinks",
  "blk.#.ffn_gate_inp": "model.layers.#.mlp.router"})",
                                  .keys = R"({
  "attention.sliding_window": "sliding_window", "expert_feed_forward_length": "intermediate_size"})",
                                  .describe = describe_gpt_oss};

}  // namespace outrider::gguf
