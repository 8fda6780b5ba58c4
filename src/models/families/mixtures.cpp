#include "models/families/mixtures.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/error.h"
#include "models/families.h"
#include "models/weights/tensor_views.h"
#include "models/windows.h"

namespace outrider {
namespace {

// As Transformers 5 holds them: one tensor has a matrix of every expert, with its gates before their values.
Mlp fused_expert(WeightLoader& loader, const std::string& mixture, int id, int experts, int hidden, int inner) {
  const HostTensor both = entry_of(loader.take(mixture + ".gate_up_proj", {experts, 2 * inner, hidden}), id);
  const HostTensor down = entry_of(loader.take(mixture + ".down_proj", {experts, hidden, inner}), id);
  return {loader.linear(WeightSpec{.parts = {{both.rows(0, inner)}, {both.rows(inner, inner)}}, .gated = true}),
          loader.linear(WeightSpec{.parts = {{down}}})};
}

void load_groups(Router& router, const Settings& config) {
  Gating& gating = router.gating;
  gating.groups = config.size("n_group", 1);
  gating.chosen_groups = config.size("topk_group", gating.groups);
  const int experts = router.scores.outputs();
  const int members = experts / gating.groups;
  if (experts % gating.groups != 0 || gating.chosen_groups > gating.groups ||
      gating.chosen_groups * members < router.chosen || (gating.groups_by_best_two && members < 2)) {
    fail(
        "{} cannot give each token {} of {} experts from {} of {} equal groups; restore its num_experts_per_tok, "
        "n_group and topk_group",
        config.origin(), router.chosen, experts, gating.chosen_groups, gating.groups);
  }
}

bool is_dense_qwen_layer(const Settings& config, int index) {
  const std::vector<int> dense = config.integers("mlp_only_layers");
  return std::ranges::find(dense, index) != dense.end() || (index + 1) % config.size("decoder_sparse_step", 1) != 0;
}

}  // namespace

Router load_router(const Settings& config, WeightLoader& loader, const std::string& module, int experts, bool bias) {
  const int chosen = config.size("num_experts_per_tok");
  if (chosen > experts || experts > ExpertsOp::kMostExperts) {
    fail(
        "{} gives a num_experts_per_tok of {} for {} experts; a layer may have at most {}, and a token no more than "
        "its layer",
        config.origin(), chosen, experts, ExpertsOp::kMostExperts);
  }
  const Linear scores = loader.linear({{module, experts, bias}}, config.size("hidden_size"));
  // It is small, and its rounding would change which experts run.
  scores.keep_unquantized();
  return {scores, chosen};
}

Experts load_experts(const Settings& config, WeightLoader& loader, const std::string& prefix, const std::string& module,
                     const LlamaLayerShape& shape, const MlpNames& names, int count, int inner) {
  Experts experts{shape.mlp_norm(loader, prefix), load_router(config, loader, prefix + module + "gate", count),
                  shape.activation};
  const std::string mixture = prefix + module + "experts";
  const bool is_fused = loader.has(mixture + ".gate_up_proj");
  for (int id = 0; id < count; ++id) {
    const Mlp& mlp = experts.mlps.emplace_back(
        is_fused ? fused_expert(loader, mixture, id, count, shape.hidden, inner)
                 : gated_mlp(loader, fmt::format("{}.{}.", mixture, id), shape.hidden, inner, false, names));
    loader.add_expert(mixture, names, mlp.up, mlp.down);
  }
  return experts;
}

void load_gating(Router& router, const Settings& config, WeightLoader& loader, const std::string& module) {
  const std::string scoring = config.text("scoring_func").value_or("sigmoid");
  const std::string method = config.text("topk_method").value_or("noaux_tc");
  const bool is_biased = method == "noaux_tc";
  if (is_biased ? scoring != "sigmoid"
                : scoring != "softmax" || (method != "greedy" && method != "group_limited_greedy")) {
    fail(
        "{} has the scoring_func {} with the topk_method {}; only sigmoid with noaux_tc, and softmax with greedy or "
        "group_limited_greedy, are supported",
        config.origin(), scoring, method);
  }
  if (is_biased) {
    const HostTensor bias = loader.take(module + ".e_score_correction_bias", {router.scores.outputs()});
    router.bias = upload_vector(loader.device(), bias.to_floats());
  }
  router.renormalize = config.flag("norm_topk_prob").value_or(false);
  if (router.renormalize && !is_biased) {
    fail(
        "{} sets norm_topk_prob for the topk_method {}, which vLLM obeys and Transformers does not; set it to false "
        "with --hf-overrides",
        config.origin(), method);
  }
  router.gating = {.function = is_biased ? Gating::Function::kSigmoid : Gating::Function::kSoftmax,
                   .bias = router.bias.get(),
                   .groups_by_best_two = is_biased,
                   .scale = static_cast<float>(config.positive("routed_scaling_factor", 1))};
  if (method != "greedy") load_groups(router, config);
}

namespace {

ModelParts build_mixtral(const Settings& config, WeightLoader& loader, int max_model_len) {
  const LlamaLayerShape shape(config);
  const auto rope = std::make_shared<const Rope>(config, shape.heads.head_dim, max_model_len);
  return llama_model(config, loader, shape, [&](const std::string& prefix, int /*index*/) {
    Attention attention = llama_attention(loader, prefix, shape, rope, {.window = attention_window(config)});
    loader.add_alias(prefix + "block_sparse_moe.", prefix + "mlp.");  // Its name since Transformers 5.
    return layer_of(std::move(attention),
                    load_experts(config, loader, prefix, "block_sparse_moe.", shape, {"w1", "w3", "w2"},
                                 config.size("num_local_experts"), shape.inner));
  });
}

ModelParts build_qwen3_moe(const Settings& config, WeightLoader& loader, int max_model_len) {
  const LlamaLayerShape shape(config);
  const auto rope = std::make_shared<const Rope>(config, shape.heads.head_dim, max_model_len);
  const bool bias = config.flag("attention_bias").value_or(false);
  const LlamaVariant variant{
      .query_key_value_bias = bias, .output_bias = bias, .head_norms = true, .window = attention_window(config)};
  return llama_model(config, loader, shape, [&](const std::string& prefix, int index) {
    if (is_dense_qwen_layer(config, index)) return llama_layer(loader, prefix, shape, rope, variant);
    Attention attention = llama_attention(loader, prefix, shape, rope, variant);
    Experts experts = load_experts(config, loader, prefix, "mlp.", shape, {}, config.size("num_experts"),
                                   config.size("moe_intermediate_size"));
    experts.router.renormalize = config.flag("norm_topk_prob").value_or(false);
    return layer_of(std::move(attention), std::move(experts));
  });
}

constexpr std::string_view kMixtralDefaults = R"({
  "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
  "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
  "rope_theta": 1e6, "num_local_experts": 8, "num_experts_per_tok": 2})";
constexpr std::string_view kQwen3MoeDefaults = R"({
  "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
  "num_attention_heads": 32, "num_key_value_heads": 4, "max_position_embeddings": 32768, "sliding_window": 4096,
  "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768})";

}  // namespace

extern const Family kMixtral{.architecture = "MixtralForCausalLM",
                             .model_type = "mixtral",
                             .build = build_mixtral,
                             .defaults = kMixtralDefaults,
                             .fixed = Family::kWindow,
                             .aliases = R"({"num_experts": "num_local_experts"})"};
extern const Family kQwen3Moe{.architecture = "Qwen3MoeForCausalLM",
                              .model_type = "qwen3_moe",
                              .build = build_qwen3_moe,
                              .defaults = kQwen3MoeDefaults,
                              .fixed = "{}",
                              .aliases = R"({"num_local_experts": "num_experts"})"};

}  // namespace outrider
