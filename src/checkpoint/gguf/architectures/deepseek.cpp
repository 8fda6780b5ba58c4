// DeepSeek-V2 and V3, which GGUF does not tell apart, V3.2, and GLM's mixtures, which route as they do.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "checkpoint/gguf/model_file.h"

namespace outrider::gguf {
namespace {

void describe_routing(const ModelFile& file, Json& config) {
  const Settings& keys = file.keys();
  const bool is_biased = file.any_layer_has("exp_probs_b.bias");
  file.require_gating(is_biased ? Gating::kSigmoid : Gating::kSoftmax);
  // Older files leave out the groups. The models that have them are known by their experts.
  const int experts = keys.size("expert_count");
  const int groups = keys.size("expert_group_count", experts == (is_biased ? 256 : 160) ? 8 : 1);
  config.update({{"first_k_dense_replace", keys.integer("leading_dense_block_count").value_or(0)},
                 {"n_routed_experts", experts},
                 {"n_shared_experts", keys.integer("expert_shared_count").value_or(0)},
                 {"n_group", groups},
                 {"topk_group", keys.size("expert_group_used_count", std::min(groups, is_biased ? 4 : 3))},
                 {"routed_scaling_factor", keys.positive("expert_weights_scale", 1)},
                 {"norm_topk_prob", keys.flag("expert_weights_norm").value_or(false)}});
  if (!is_biased) config["topk_method"] = groups > 1 ? "group_limited_greedy" : "greedy";
}

void describe_glm4_moe(const ModelFile& file, Json& config) {
  describe_routing(file, config);
  config.update({{"partial_rotary_factor", file.rotary_share()},
                 {"attention_bias", file.any_layer_has("attn_q.bias")},
                 {"use_qk_norm", file.any_layer_has("attn_q_norm.weight")}});
}

// Newer files give the latent's widths as the heads', and the true ones under other keys.
int true_width(const Settings& keys, const std::string& key) {
  return keys.size(keys.has(key + "_mla") ? key + "_mla" : key);
}

void describe_latents(const ModelFile& file, Json& config) {
  const Settings& keys = file.keys();
  describe_routing(file, config);
  config.erase("head_dim");
  config["num_key_value_heads"] = config["num_attention_heads"];
  config["qk_nope_head_dim"] = true_width(keys, "attention.key_length") - keys.size("rope.dimension_count");
  config["v_head_dim"] = true_width(keys, "attention.value_length");
  if (!file.has_tensor("blk.0.attn_q_a.weight")) config["q_lora_rank"] = nullptr;
  // A file has a tenth of the one. All DeepSeek's models have the other equal to it.
  if (const double tenth = keys.number("rope.scaling.yarn_log_multiplier").value_or(0); tenth > 0) {
    Json& scaling = config["rope_scaling"];
    if (!scaling.is_null()) scaling["mscale"] = scaling["mscale_all_dim"] = 10 * tenth;
  }
}

void describe_deepseek(const ModelFile& file, Json& config) {
  describe_latents(file, config);
  if (!file.any_layer_has("exp_probs_b.bias")) config["model_type"] = "deepseek_v2";
}

void describe_glm_dsa(const ModelFile& file, Json& config) {
  constexpr int kContextOfGlm52 = 1 << 20;
  describe_latents(file, config);
  const Json own = file.keys().json().value("attention.indexer.types", Json());
  if (own.is_array()) {
    for (const Json& has_indexer : own)
      config["indexer_types"].push_back(has_indexer != false && has_indexer != 0 ? "full" : "shared");
  } else if (file.keys().size("context_length") >= kContextOfGlm52) {
    // GLM-5.2's first files do not say which layers share an indexer, and llama.cpp knows them so too.
    config.update({{"index_topk_freq", 4}, {"index_skip_topk_offset", 3}});
  }
}

// From [heads, latent, key] and [heads, value, latent], each with its first two dimensions as one.
HostTensor joined_up_projections(const std::string& name, const HostTensor& keys, const HostTensor& values,
                                 std::int64_t heads) {
  const std::int64_t latent = values.shape.back();
  if (keys.shape.size() != 2 || values.shape.size() != 2 || keys.shape[0] != heads * latent ||
      values.shape[0] % heads != 0)
    fail("tensors {} and {} do not fit together; download or copy the GGUF file again", keys.name, values.name);
  const std::int64_t value_rows = values.shape[0] / heads;
  const std::size_t key_bytes = keys.shape[1] * latent * sizeof(float);
  const std::size_t head_bytes = key_bytes + value_rows * latent * sizeof(float);
  const auto read = [=](std::size_t offset, std::span<std::byte> target) {
    while (!target.empty()) {
      const auto head = static_cast<std::int64_t>(offset / head_bytes);
      const bool is_key = offset % head_bytes < key_bytes;
      const std::vector<float> floats =
          (is_key ? keys.rows(head * latent, latent).transposed() : values.rows(head * value_rows, value_rows))
              .to_floats();
      const auto bytes = std::as_bytes(std::span(floats)).subspan(offset % head_bytes - (is_key ? 0 : key_bytes));
      const std::size_t count = std::min(bytes.size(), target.size());
      std::copy_n(bytes.begin(), count, target.begin());
      target = target.subspan(count);
      offset += count;
    }
  };
  return {name, DType::kFloat32, {heads * (keys.shape[1] + value_rows), latent}, read};
}

// Newer files have kv_b_proj in two parts. Some have it whole as well.
void restore_deepseek(const ModelFile& file, TensorMap& tensors) {
  for (int layer = 0;; ++layer) {
    const auto keys = tensors.extract(fmt::format("blk.{}.attn_k_b.weight", layer));
    const auto values = tensors.extract(fmt::format("blk.{}.attn_v_b.weight", layer));
    if (!keys || !values) return;
    const std::string name = fmt::format("model.layers.{}.self_attn.kv_b_proj.weight", layer);
    tensors.emplace(
        name, joined_up_projections(name, keys.mapped(), values.mapped(), file.keys().size("attention.head_count")));
  }
}

}  // namespace

extern constexpr Architecture kDeepseek2{.name = "deepseek2",
                                         .model_type = "deepseek_v3",
                                         .has_experts = true,
                                         .modules = R"({
  "blk.#.attn_q_a": "model.layers.#.self_attn.q_a_proj",
  "blk.#.attn_q_a_norm": "model.layers.#.self_attn.q_a_layernorm",
  "blk.#.attn_q_b": "model.layers.#.self_attn.q_b_proj",
  "blk.#.attn_kv_a_mqa": "model.layers.#.self_attn.kv_a_proj_with_mqa",
  "blk.#.attn_kv_a_norm": "model.layers.#.self_attn.kv_a_layernorm",
  "blk.#.attn_kv_b": "model.layers.#.self_attn.kv_b_proj"})",
                                         .keys = R"({
  "attention.q_lora_rank": "q_lora_rank", "attention.kv_lora_rank": "kv_lora_rank",
  "rope.dimension_count": "qk_rope_head_dim", "expert_feed_forward_length": "moe_intermediate_size",
  "attention.value_length": null, "expert_weights_scale": null, "expert_group_count": null,
  "expert_gating_func": null})",
                                         .describe = describe_deepseek,
                                         .restore = restore_deepseek,
                                         .has_mtp = true};

extern constexpr Architecture kDeepseek32{.name = "deepseek32",
                                          .model_type = "deepseek_v32",
                                          .has_experts = true,
                                          .modules = R"({
  "blk.#.indexer.attn_q_b": "model.layers.#.self_attn.indexer.wq_b",
  "blk.#.indexer.attn_k": "model.layers.#.self_attn.indexer.wk",
  "blk.#.indexer.k_norm": "model.layers.#.self_attn.indexer.k_norm",
  "blk.#.indexer.proj": "model.layers.#.self_attn.indexer.weights_proj"})",
                                          .keys = R"({
  "attention.indexer.head_count": "index_n_heads", "attention.indexer.key_length": "index_head_dim",
  "attention.indexer.top_k": "index_topk"})",
                                          .describe = describe_latents,
                                          .restore = restore_deepseek,
                                          .base = &kDeepseek2,
                                          .has_mtp = true};

extern const Architecture kGlmDsa{.name = "glm-dsa",
                                  .model_type = "glm_moe_dsa",
                                  .has_experts = true,
                                  .describe = describe_glm_dsa,
                                  .restore = restore_deepseek,
                                  .base = &kDeepseek32,
                                  .has_mtp = true};

extern const Architecture kGlm4Moe{.name = "glm4moe",
                                   .model_type = "glm4_moe",
                                   .has_experts = true,
                                   .keys = R"({
  "expert_feed_forward_length": "moe_intermediate_size", "rope.dimension_count": null, "expert_weights_scale": null,
  "expert_group_count": null, "expert_gating_func": null})",
                                   .describe = describe_glm4_moe,
                                   .has_mtp = true};

}  // namespace outrider::gguf
