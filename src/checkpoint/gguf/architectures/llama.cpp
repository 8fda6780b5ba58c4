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

}  // namespace

// Mistral's models are stored so too.
extern const Architecture kLlama{.name = "llama", .model_type = "llama", .restore = restore_llama};

extern const Architecture kMixtral{.name = "llama",
                                   .model_type = "mixtral",
                                   .has_experts = true,
                                   .modules = R"({
  "blk.#.ffn_gate_inp": "model.layers.#.block_sparse_moe.gate",
  "blk.#.ffn_gate.#": "model.layers.#.block_sparse_moe.experts.#.w1",
  "blk.#.ffn_up.#": "model.layers.#.block_sparse_moe.experts.#.w3",
  "blk.#.ffn_down.#": "model.layers.#.block_sparse_moe.experts.#.w2"})",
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
extern const Architecture kQwen3Moe{
    .name = "qwen3moe",
    .model_type = "qwen3_moe",
    .has_experts = true,
    .keys = R"({"expert_feed_forward_length": "moe_intermediate_size"})",
    .describe = [](const ModelFile& /*file*/, Json& config) { config["norm_topk_prob"] = true; }};

}  // namespace outrider::gguf
