#include <algorithm>
#include <iterator>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "models/blocks/linear_attention.h"
#include "models/config.h"
#include "models/families.h"
#include "models/families/mixtures.h"
#include "models/layer_types.h"
#include "models/weights/tensor_views.h"

// The hybrids of Mamba-2: Nemotron-H and Granite 4.
namespace outrider {
namespace {

// An infinite limit is no number in JSON.
void read_step_limits(const Settings& config, LinearAttention::Description& mamba) {
  if (!config.has("time_step_limit")) return;
  const Json& limits = config.json().at("time_step_limit");
  if (!limits.is_array() || limits.size() != 2 || !limits[0].is_number() ||
      (limits[1].is_number() && limits[1] < limits[0]))
    fail("time_step_limit in {} must be the least step and the largest; restore the file", config.origin());
  mamba.least_step = limits[0].get<float>();
  if (limits[1].is_number()) mamba.most_step = limits[1].get<float>();
}

// in_proj gives the gates, x, B, C and the steps.
LinearAttention mamba2(const Settings& config, WeightLoader& loader, Norm norm, LinearAttention::Description mamba) {
  const int keys = mamba.shape.key_width();
  const int values = mamba.shape.value_width();
  const int steps = 2 * (values + keys);
  mamba.rule = LinearAttention::Rule::kMamba2;
  mamba.hidden = config.size("hidden_size");
  mamba.epsilon = norm.epsilon;
  mamba.projections = {
      {mamba.prefix + "in_proj", steps + mamba.shape.heads, mamba.output_bias,
       joined({{steps - keys, keys}, {2 * values, keys}, {values, values}, {0, values}, {steps, mamba.shape.heads}})}};
  read_step_limits(config, mamba);
  return {loader, std::move(norm), std::move(mamba)};
}

class NemotronLayers {
 public:
  NemotronLayers(const Settings& config, WeightLoader& loader)
      : shape(config),
        config_(config),
        loader_(loader),
        types_(read_layer_types(config, {kLinearAttention, kFullAttention, "mlp", "moe"}, "layers_block_type")),
        bias_(config.flag("mlp_bias").value_or(false)) {
    shape.epsilon = static_cast<float>(config.number("layer_norm_epsilon").value_or(1e-5));
    shape.activation = read_activation(config, "mlp_hidden_act", "relu2");
  }

  Layer operator()(const std::string& prefix, int index) const {
    const Norm norm = shape.norm(loader_, prefix + "norm");
    const std::string mixer = prefix + "mixer.";
    if (types_[index] == kLinearAttention) return layer_of(mamba(mixer, norm));
    if (types_[index] == "mlp")
      return layer_of(FeedForward(norm, mlp(mixer, shape.hidden, shape.inner, bias_), shape.activation));
    if (types_[index] == "moe") return mixture(mixer, norm);
    Attention attention =
        llama_attention(loader_, prefix, shape, nullptr, {.attention_norm = false, .module = "mixer."});
    attention.input_norm = norm;
    return layer_of(std::move(attention));
  }

  LlamaLayerShape shape;

 private:
  LinearAttention mamba(const std::string& mixer, const Norm& norm) const {
    const RecurrentShape heads{.taps = config_.size("conv_kernel"),
                               .heads = config_.size("mamba_num_heads"),
                               .key_heads = config_.size("n_groups"),
                               .key_dim = config_.size("ssm_state_size"),
                               .value_dim = config_.size("mamba_head_dim")};
    check_heads(heads, config_.origin(), "mamba_num_heads, n_groups and ssm_state_size");
    return mamba2(config_, loader_, norm,
                  {.shape = heads,
                   .prefix = mixer,
                   .activation = read_activation(config_, "mamba_hidden_act", "silu"),
                   .convolution_bias = config_.flag("use_conv_bias").value_or(false),
                   .output_bias = config_.flag("use_bias").value_or(false)});
  }

  Mlp mlp(const std::string& module, int width, int inner, bool bias) const {
    return {loader_.linear({{module + "up_proj", inner, bias}}, width),
            loader_.linear({{module + "down_proj", width, bias}}, inner)};
  }

  Mlp expert(const std::string& mixture, int id, int count, int width) const {
    const int inner = config_.size("moe_intermediate_size");
    if (!loader_.has_stack(mixture + ".up_proj")) return mlp(fmt::format("{}.{}.", mixture, id), width, inner, false);
    const auto fused = [&](const char* name, int outputs, int inputs) {
      return loader_.linear(WeightSpec{.parts = {loader_.take_stacked(mixture + name, id, {count, outputs, inputs})}});
    };
    return {fused(".up_proj", inner, width), fused(".down_proj", width, inner)};
  }

  Layer mixture(const std::string& mixer, const Norm& norm) const {
    const int count = config_.size("n_routed_experts");
    const int width = config_.size("moe_latent_size", shape.hidden);
    Experts experts{norm, load_router(config_, loader_, mixer + "gate", count), shape.activation};
    load_gating(experts.router, config_, loader_, mixer + "gate");
    for (int id = 0; id < count; ++id) {
      const Mlp& added = experts.mlps.emplace_back(expert(mixer + "experts", id, count, width));
      loader_.add_expert(mixer + "experts", {.gate = nullptr}, added.up, added.down);
    }
    if (config_.has("moe_latent_size")) {
      experts.latent = {loader_.linear({{mixer + "fc1_latent_proj", width, bias_}}, shape.hidden),
                        loader_.linear({{mixer + "fc2_latent_proj", shape.hidden, bias_}}, width)};
    }
    const int inner = config_.size("moe_shared_expert_intermediate_size");
    FeedForward shared{norm, mlp(mixer + "shared_experts.", shape.hidden, inner, bias_), shape.activation};
    shared.is_parallel = true;
    return layer_of(std::move(experts), std::move(shared));
  }

  const Settings& config_;
  WeightLoader& loader_;
  std::vector<std::string> types_;
  bool bias_;
};

ModelParts build_nemotron_h(const Settings& config, WeightLoader& loader, int /*max_model_len*/) {
  loader.add_alias("model.", "backbone.");  // As published.
  loader.ignore("mtp.");                    // The model's own draft head.
  const NemotronLayers layers(config, loader);
  return llama_model(config, loader, layers.shape, std::cref(layers), {"model.embeddings", "model.norm_f"});
}

// A patch with the layers that the config gives as a list, or else as a pattern of letters.
Settings nemotron_layer_types(const Settings& config, const char* list, const char* pattern, const char* fallback) {
  std::vector<std::string> types = config.texts(list);
  if (!config.has(list)) {
    for (const char letter : config.text(pattern).value_or(fallback)) {
      const std::size_t kind = std::string_view("ME*-").find(letter);
      if (kind == std::string_view::npos)
        fail("{} in {} may only have M, E, * and -; restore the file", pattern, config.origin());
      types.emplace_back(std::array<std::string_view, 4>{kLinearAttention, "moe", kFullAttention, "mlp"}[kind]);
    }
  }
  return {Json{{"layers_block_type", types}, {"num_hidden_layers", types.size()}}, ""};
}

Settings derive_nemotron_h(const Settings& config) {
  return nemotron_layer_types(config, "layers_block_type", "hybrid_override_pattern", "ME*-");
}

// What its checkpoint numbers as layers are the blocks of one.
MtpModule build_nemotron_mtp(const Settings& model, WeightLoader& loader, int /*max_model_len*/) {
  const Settings config =
      model.patched(nemotron_layer_types(model, "mtp_layers_block_type", "mtp_hybrid_override_pattern", "*E"));
  const NemotronLayers layers(config, loader);
  Layer blocks;
  std::string prefix;
  for (int index = 0; index < config.size("num_hidden_layers"); ++index) {
    prefix = fmt::format("mtp.layers.{}.", index);
    std::ranges::move(layers(prefix, index), std::back_inserter(blocks));
  }
  if (std::ranges::any_of(blocks, [](const auto& block) { return block->recurrent_state().has_value(); }))
    fail("{} gives its multi-token prediction a Mamba layer, which is not supported", config.origin());
  return mtp_module(loader, layers.shape, std::move(blocks),
                    {"mtp.layers.0.enorm", "mtp.layers.0.hnorm", "mtp.layers.0.eh_proj", prefix + "final_layernorm"});
}

LinearAttention granite_mamba(const Settings& config, WeightLoader& loader, const std::string& prefix,
                              const LlamaLayerShape& shape) {
  const int count = config.size("mamba_n_heads");
  const std::int64_t width = std::int64_t{config.size("mamba_expand")} * shape.hidden;
  const bool is_stated = config.has("mamba_d_head") && !config.is_text("mamba_d_head");
  const RecurrentShape heads{.taps = config.size("mamba_d_conv"),
                             .heads = count,
                             .key_heads = config.size("mamba_n_groups"),
                             .key_dim = config.size("mamba_d_state"),
                             .value_dim = is_stated ? config.size("mamba_d_head") : static_cast<int>(width / count)};
  if (std::int64_t{count} * heads.value_dim != width)
    fail("mamba_n_heads times mamba_d_head in {} is not mamba_expand times hidden_size; restore the file",
         config.origin());
  check_heads(heads, config.origin(), "mamba_n_heads, mamba_n_groups and mamba_d_state");
  return mamba2(config, loader, shape.norm(loader, prefix + "input_layernorm"),
                {.shape = heads,
                 .prefix = prefix + "mamba.",
                 .activation = shape.activation,
                 .convolution_bias = config.flag("mamba_conv_bias").value_or(false),
                 .output_bias = config.flag("mamba_proj_bias").value_or(false)});
}

Experts granite_experts(const Settings& config, WeightLoader& loader, const std::string& prefix,
                        const LlamaLayerShape& shape) {
  // As published, and as Transformers 5 holds them.
  const std::string module = prefix + "block_sparse_moe.";
  loader.add_alias(module + "experts.gate_up_proj", module + "input_linear.weight");
  loader.add_alias(module + "experts.down_proj", module + "output_linear.weight");
  loader.add_alias(module + "gate", module + "router.layer");
  loader.add_alias(module + "gate", module + "router");
  return load_experts(config, loader, prefix, "block_sparse_moe.", shape, {}, config.size("num_local_experts"),
                      shape.inner);
}

ModelParts build_granite_hybrid(const Settings& config, WeightLoader& loader, int max_model_len) {
  const LlamaLayerShape shape(config);
  const std::vector<std::string> types = read_layer_types(config, {kLinearAttention, kFullAttention});
  const auto rope = config.text("position_embedding_type") == "rope"
                        ? std::make_shared<const Rope>(config, shape.heads.head_dim, max_model_len)
                        : nullptr;
  const auto multiplier = [&](const char* key) { return static_cast<float>(config.positive(key, 1)); };
  const Scale branch_scale(loader.device(), multiplier("residual_multiplier"));
  const bool bias = config.flag("attention_bias").value_or(false);
  const bool has_experts = config.integer("num_local_experts").value_or(0) > 0;
  const int inner = config.size("shared_intermediate_size");
  ModelParts parts = llama_model(config, loader, shape, [&](const std::string& prefix, int index) {
    Layer layer;
    const auto add = [&](auto block) {
      block.output_scale = branch_scale;
      append(layer, std::move(block));
    };
    if (types[index] == kLinearAttention) {
      add(granite_mamba(config, loader, prefix, shape));
    } else {
      Attention attention =
          llama_attention(loader, prefix, shape, rope, {.query_key_value_bias = bias, .output_bias = bias});
      attention.core.scale = multiplier("attention_multiplier");
      add(std::move(attention));
    }
    std::optional<Experts> experts;
    if (has_experts) experts = granite_experts(config, loader, prefix, shape);
    FeedForward shared{experts ? experts->input_norm.value() : shape.mlp_norm(loader, prefix),
                       fused_mlp(loader, prefix + "shared_mlp.", shape.hidden, inner, "input_linear", "output_linear"),
                       shape.activation};
    shared.is_parallel = has_experts;
    if (experts) add(std::move(*experts));
    add(std::move(shared));
    return layer;
  });
  parts.embedding_scale = multiplier("embedding_multiplier");
  parts.final_scale = Scale(loader.device(), 1 / multiplier("logits_scaling"));
  return parts;
}

Settings derive_granite_hybrid(const Settings& config) {
  return default_layer_types(config, [](int /*layer*/) { return kLinearAttention; });
}

constexpr std::string_view kNemotronHDefaults = R"({
  "vocab_size": 131072, "hidden_size": 4096, "intermediate_size": 21504, "num_attention_heads": 32,
  "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 4096, "ssm_state_size": 128,
  "mamba_num_heads": 128, "mamba_head_dim": 64, "n_groups": 8, "conv_kernel": 4, "use_conv_bias": true,
  "n_routed_experts": 8, "moe_intermediate_size": 7688, "moe_shared_expert_intermediate_size": 7688,
  "num_experts_per_tok": 2, "topk_group": 1, "norm_topk_prob": true})";
constexpr std::string_view kGraniteHybridDefaults = R"({
  "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
  "num_attention_heads": 32, "max_position_embeddings": 2048, "num_local_experts": 8, "num_experts_per_tok": 2,
  "shared_intermediate_size": 1024, "mamba_n_heads": 128, "mamba_n_groups": 1, "mamba_d_state": 256, "mamba_d_conv": 4,
  "mamba_expand": 2, "mamba_conv_bias": true})";

}  // namespace

// Its attention has no RoPE, whatever the file says of that.
extern const Family kNemotronH{.architecture = "NemotronHForCausalLM",
                               .model_type = "nemotron_h",
                               .build = build_nemotron_h,
                               .defaults = kNemotronHDefaults,
                               .fixed = R"({
  "use_sliding_window": false, "rope_parameters": null, "rope_scaling": null, "partial_rotary_factor": null,
  "hidden_act": null, "scoring_func": null, "topk_method": null})",
                               .aliases = R"({
  "layer_types": "layers_block_type", "num_local_experts": "n_routed_experts", "mamba_n_groups": "n_groups",
  "mamba_d_conv": "conv_kernel", "mamba_dt_limit": "time_step_limit", "mamba_conv_bias": "use_conv_bias"})",
                               .reads_layer_types = true,
                               .build_mtp = build_nemotron_mtp,
                               .derive = derive_nemotron_h};
extern const Family kGraniteHybrid{.architecture = "GraniteMoeHybridForCausalLM",
                                   .model_type = "granitemoehybrid",
                                   .build = build_granite_hybrid,
                                   .defaults = kGraniteHybridDefaults,
                                   .fixed = Family::kNoWindow,
                                   .aliases = R"({"layers_block_type": "layer_types"})",
                                   .reads_layer_types = true,
                                   .derive = derive_granite_hybrid};

}  // namespace outrider
