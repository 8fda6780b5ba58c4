#include "models/families/mixtures.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "base/error.h"
#include "models/families.h"
#include "models/weights/tensor_views.h"
#include "models/windows.h"

namespace outrider {
namespace {

constexpr int kWidestSharedExpert = 1 << 22;

// As Qwen3-VL's were published: an input's row has its gates and then its values.
Mlp transposed_expert(WeightLoader& loader, const std::string& mixture, int id, int experts, int hidden, int inner) {
  HostTensor halves = entry_of(loader.take(mixture + ".gate_up_proj", {experts, hidden, 2 * inner}), id);
  halves.shape = {2 * hidden, inner};
  const auto half = [&](int first) {
    std::vector<int> rows = consecutive(0, hidden);
    for (int& row : rows) row = 2 * row + first;
    return WeightSpec::Part{select_rows(halves, std::move(rows))};
  };
  const HostTensor down = entry_of(loader.take(mixture + ".down_proj", {experts, inner, hidden}), id);
  return {loader.linear(WeightSpec{.parts = {half(0), half(1)}, .gated = true}, true),
          loader.linear(WeightSpec{.parts = {{down}}}, true)};
}

// As Transformers 5 holds them: one tensor has a matrix of every expert, with its gates before their values.
Mlp fused_expert(WeightLoader& loader, const std::string& mixture, int id, int experts, int hidden, int inner) {
  const auto has_shape = [&](const char* ending, int rows, int columns) {
    const HostTensor* tensor = loader.find(mixture + ending);
    return tensor != nullptr && tensor->shape == std::vector<std::int64_t>{experts, rows, columns};
  };
  if (has_shape(".gate_up_proj", hidden, 2 * inner) && has_shape(".down_proj", inner, hidden))
    return transposed_expert(loader, mixture, id, experts, hidden, inner);
  const WeightSpec::Part both = loader.take_stacked(mixture + ".gate_up_proj", id, {experts, 2 * inner, hidden});
  const WeightSpec::Part down = loader.take_stacked(mixture + ".down_proj", id, {experts, hidden, inner});
  return {loader.linear(WeightSpec{.parts = {both.rows(0, inner), both.rows(inner, inner)}, .gated = true}),
          loader.linear(WeightSpec{.parts = {down}})};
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

}  // namespace

bool is_dense_qwen_layer(const Settings& config, int index) {
  const std::vector<int> dense = config.integers("mlp_only_layers");
  return std::ranges::find(dense, index) != dense.end() || (index + 1) % config.size("decoder_sparse_step", 1) != 0;
}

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

void load_expert_mlps(Experts& experts, WeightLoader& loader, const std::string& mixture, const MlpNames& names,
                      int inner) {
  const int count = experts.router.scores.outputs();
  const int hidden = experts.router.scores.inputs();
  const bool is_fused = loader.has_stack(mixture + ".gate_up_proj");
  for (int id = 0; id < count; ++id) {
    const Mlp& mlp = experts.mlps.emplace_back(
        is_fused ? fused_expert(loader, mixture, id, count, hidden, inner)
                 : gated_mlp(loader, fmt::format("{}.{}.", mixture, id), hidden, inner, false, names));
    loader.add_expert(mixture, names, mlp.up, mlp.down);
  }
}

Experts load_experts(const Settings& config, WeightLoader& loader, const std::string& prefix, const std::string& module,
                     const LlamaLayerShape& shape, const MlpNames& names, int count, int inner) {
  Experts experts{shape.mlp_norm(loader, prefix), load_router(config, loader, prefix + module + "gate", count),
                  shape.activation};
  load_expert_mlps(experts, loader, prefix + module + "experts", names, inner);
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

Settings derive_dense_layers(const Settings& config) {
  const std::vector<std::string> types = config.texts("mlp_layer_types");
  if (types.empty()) return {};
  const auto first_sparse = std::ranges::find(types, "sparse");
  if (std::count(first_sparse, types.end(), "sparse") != types.end() - first_sparse)
    fail("\"mlp_layer_types\" in {} has a dense layer after a sparse one, which is not supported", config.origin());
  return {Json{{"first_k_dense_replace", first_sparse - types.begin()}}, ""};
}

void append_deepseek_mlp(Layer& layer, const Settings& config, WeightLoader& loader, const std::string& prefix,
                         const LlamaLayerShape& shape, int index) {
  const bool bias = config.flag("mlp_bias").value_or(false);
  if (!config.has("n_routed_experts") || index < config.integer("first_k_dense_replace").value_or(0) ||
      index % config.size("moe_layer_freq", 1) != 0) {
    append(layer, llama_mlp(loader, prefix, shape, bias));
    return;
  }
  const int inner = config.size("moe_intermediate_size");
  Experts experts = load_experts(config, loader, prefix, "mlp.", shape, {}, config.size("n_routed_experts"), inner);
  load_gating(experts.router, config, loader, prefix + "mlp.gate");
  const Norm norm = experts.input_norm.value();
  append(layer, std::move(experts));

  const int shared = config.integer("n_shared_experts").value_or(0);
  if (shared > kWidestSharedExpert / inner)
    fail("{} gives {} shared experts of {} features, which no model has; restore the file", config.origin(), shared,
         inner);
  const std::string module = prefix + "mlp.shared_experts.";
  if (shared > 0) {
    FeedForward expert{norm, gated_mlp(loader, module, shape.hidden, shared * inner, bias), shape.activation};
    expert.is_parallel = true;
    append(layer, std::move(expert));
  }
  // Transformers saves empty matrices where there is none.
  if (const HostTensor* up = loader.find(module + "up_proj.weight"); up != nullptr && up->elements() == 0) {
    for (const char* part : {"gate", "up", "down"}) loader.ignore(module + part + "_proj.weight");
  }
}

void leave_out_mtp_layers(const Settings& config, WeightLoader& loader) {
  for (int index = config.size("num_hidden_layers"); loader.has(fmt::format("model.layers.{}.enorm.weight", index));
       ++index)
    loader.leave_out(fmt::format("layers.{}.", index));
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
constexpr std::string_view kQwen3VlMoeDefaults = R"({
  "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 24,
  "num_attention_heads": 16, "num_key_value_heads": 16, "max_position_embeddings": 128000, "rope_theta": 5e5,
  "num_experts": 60, "num_experts_per_tok": 4, "moe_intermediate_size": 1408})";

constexpr Family kQwen3VlMoeText{.model_type = "qwen3_vl_moe_text",
                                 .build = build_qwen3_moe,
                                 .defaults = kQwen3VlMoeDefaults,
                                 .fixed = R"({"use_sliding_window": false, "norm_topk_prob": true})",
                                 .aliases = R"({"num_local_experts": "num_experts"})"};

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
extern const Family kQwen3VlMoe = kQwen3VlMoeText.inside({.architecture = "Qwen3VLMoeForConditionalGeneration",
                                                          .model_type = "qwen3_vl_moe",
                                                          .towers = {"visual."},
                                                          .ties_embeddings = false});

}  // namespace outrider
