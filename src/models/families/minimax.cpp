#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "models/families.h"
#include "models/families/mixtures.h"

namespace outrider {
namespace {

// Mixtral's names, with DeepSeek's routing and OLMo's norms of queries and keys.
ModelParts build_minimax_m2(const Settings& config, WeightLoader& loader, int max_model_len) {
  const LlamaLayerShape shape(config);
  const auto rope = std::make_shared<const Rope>(config, shape.heads.head_dim, max_model_len);
  ModelParts parts = llama_model(config, loader, shape, [&](const std::string& prefix, int /*index*/) {
    Attention attention = llama_attention(loader, prefix, shape, rope, {.whole_norms = true});
    loader.add_alias(prefix + "block_sparse_moe.", prefix + "mlp.");  // Its name since Transformers 5.
    Experts experts = load_experts(config, loader, prefix, "block_sparse_moe.", shape, {"w1", "w3", "w2"},
                                   config.size("num_local_experts"), shape.inner);
    load_gating(experts.router, config, loader, prefix + "block_sparse_moe");
    return layer_of(std::move(attention), std::move(experts));
  });
  // Those of multi-token prediction follow the model's.
  const int layers = parts.backbone.layers();
  for (int index = 0; index < std::min(config.integer("num_mtp_modules").value_or(0), layers); ++index)
    loader.leave_out(fmt::format("layers.{}.", layers + index));
  return parts;
}

Settings derive_rotary_share(const Settings& config) {
  if (!config.has("rotary_dim") || config.mentions("partial_rotary_factor")) return {};
  return {Json{{"partial_rotary_factor", config.positive("rotary_dim") / config.size("head_dim")}}, ""};
}

constexpr std::string_view kMiniMaxM2Defaults = R"({
  "vocab_size": 200064, "hidden_size": 3072, "intermediate_size": 1536, "num_hidden_layers": 62,
  "num_attention_heads": 48, "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 196608,
  "rope_theta": 5e6, "num_local_experts": 256, "num_experts_per_tok": 8})";
constexpr std::string_view kMiniMaxM2Fixed = R"({
  "use_sliding_window": false, "topk_method": "noaux_tc", "norm_topk_prob": true, "routed_scaling_factor": 1,
  "n_group": 1, "topk_group": 1})";

}  // namespace

extern const Family kMiniMaxM2{.architecture = "MiniMaxM2ForCausalLM",
                               .model_type = "minimax_m2",
                               .build = build_minimax_m2,
                               .defaults = kMiniMaxM2Defaults,
                               .fixed = kMiniMaxM2Fixed,
                               .aliases = R"({"num_experts": "num_local_experts"})",
                               .turns_part = true,
                               .derive = derive_rotary_share};

}  // namespace outrider
