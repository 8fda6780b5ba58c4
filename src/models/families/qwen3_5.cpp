#include "models/families/qwen3_5.h"

#include <utility>

#include "base/error.h"
#include "models/families.h"
#include "models/families/mixtures.h"
#include "models/layer_types.h"
#include "models/weights/tensor_views.h"

namespace outrider {

LlamaLayerShape qwen_hybrid_shape(const Settings& config) {
  LlamaLayerShape shape(config);
  shape.norm_offset = 1;
  return shape;
}

Attention qwen_gated_attention(const Settings& config, WeightLoader& loader, const std::string& prefix,
                               const LlamaLayerShape& shape, std::shared_ptr<const Rope> rope, bool has_input_norm) {
  if (config.mentions("attn_output_gate") && !config.is_set("attn_output_gate"))
    fail("{} turns attn_output_gate off, which vLLM obeys and Transformers does not; remove it", config.origin());
  const bool bias = config.flag("attention_bias").value_or(false);
  return llama_attention(loader, prefix, shape, std::move(rope),
                         {.attention_norm = has_input_norm,
                          .query_key_value_bias = bias,
                          .output_bias = bias,
                          .head_norms = true,
                          .gates = LlamaVariant::Gates::kInQueries});
}

LinearAttention::Description describe_delta_net(const Settings& config, const std::string& prefix,
                                                const LlamaLayerShape& shape) {
  const RecurrentShape heads{.taps = config.size("linear_conv_kernel_dim"),
                             .heads = config.size("linear_num_value_heads"),
                             .key_heads = config.size("linear_num_key_heads"),
                             .key_dim = config.size("linear_key_head_dim"),
                             .value_dim = config.size("linear_value_head_dim")};
  check_heads(heads, config.origin(), "linear_num_value_heads, linear_num_key_heads and linear_key_head_dim");
  const std::string module = prefix + "linear_attn.";
  return {.shape = heads,
          .prefix = module,
          .projections = {{module + "in_proj_qkv", 2 * heads.key_width() + heads.value_width()},
                          {module + "in_proj_z", heads.value_width()},
                          {module + "in_proj_b", heads.heads},
                          {module + "in_proj_a", heads.heads}},
          .hidden = shape.hidden,
          .epsilon = shape.epsilon,
          .activation = shape.activation};
}

Experts load_qwen_experts(const Settings& config, WeightLoader& loader, const std::string& prefix,
                          const LlamaLayerShape& shape, std::optional<Norm> norm) {
  Experts experts{std::move(norm), load_router(config, loader, prefix + "mlp.gate", config.size("num_experts")),
                  shape.activation};
  experts.router.renormalize = config.flag("norm_topk_prob").value_or(false);
  load_expert_mlps(experts, loader, prefix + "mlp.experts", {}, config.size("moe_intermediate_size"));
  return experts;
}

GatedSharedExpert load_qwen_shared_expert(const Settings& config, WeightLoader& loader, const std::string& prefix,
                                          const LlamaLayerShape& shape, std::optional<Norm> norm) {
  const Linear gate = loader.linear({{prefix + "mlp.shared_expert_gate", 1}}, shape.hidden);
  gate.keep_unquantized();
  const int inner = config.size("shared_expert_intermediate_size");
  return {std::move(norm), gated_mlp(loader, prefix + "mlp.shared_expert.", shape.hidden, inner, false), gate,
          shape.activation};
}

Settings derive_qwen_hybrid(const Settings& config) {
  return default_layer_types(config, [&](int layer) {
    return (layer + 1) % config.size("full_attention_interval", 4) == 0 ? kFullAttention : kLinearAttention;
  });
}

namespace {

// Qwen3-Next has two, whose outputs are grouped by key head.
void fuse_projections(LinearAttention::Description& net) {
  const RecurrentShape& shape = net.shape;
  const int heads = shape.heads / shape.key_heads;
  const int values = heads * shape.value_dim;
  const auto module = [&](const char* name, std::initializer_list<int> widths) {
    std::vector<int> order = ungrouped(shape.key_heads, widths);
    return Module{net.prefix + name, static_cast<int>(order.size()), false, order};
  };
  net.projections = {module("in_proj_qkvz", {shape.key_dim, shape.key_dim, values, values}),
                     module("in_proj_ba", {heads, heads})};
}

void append_qwen_mlp(Layer& layer, const Settings& config, WeightLoader& loader, const std::string& prefix,
                     const LlamaLayerShape& shape, int index) {
  if (config.integer("num_experts") == 0 || is_dense_qwen_layer(config, index))
    return append(layer, llama_mlp(loader, prefix, shape, false));
  const Norm norm = shape.mlp_norm(loader, prefix);
  append(layer, load_qwen_experts(config, loader, prefix, shape, norm));
  append(layer, load_qwen_shared_expert(config, loader, prefix, shape, norm));
}

template <bool IsNext>
ModelParts build_qwen_hybrid(const Settings& config, WeightLoader& loader, int max_model_len) {
  const LlamaLayerShape shape = qwen_hybrid_shape(config);
  const std::vector<std::string> types = read_layer_types(config, {kLinearAttention, kFullAttention});
  const auto rope = std::make_shared<const Rope>(config, shape.heads.head_dim, max_model_len);
  loader.ignore("mtp.");  // The model's own draft head.
  return llama_model(config, loader, shape, [&](const std::string& prefix, int index) {
    Layer layer;
    if (types[index] == kFullAttention) {
      append(layer, qwen_gated_attention(config, loader, prefix, shape, rope));
    } else {
      LinearAttention::Description net = describe_delta_net(config, prefix, shape);
      if (IsNext) fuse_projections(net);
      append(layer, LinearAttention(loader, shape.norm(loader, prefix + "input_layernorm"), std::move(net)));
    }
    append_qwen_mlp(layer, config, loader, prefix, shape, index);
    return layer;
  });
}

MtpModule build_qwen_mtp(const Settings& config, WeightLoader& loader, int max_model_len) {
  const std::string prefix = "mtp.layers.0.";
  const LlamaLayerShape shape = qwen_hybrid_shape(config);
  const auto rope = std::make_shared<const Rope>(config, shape.heads.head_dim, max_model_len);
  Layer layer = layer_of(qwen_gated_attention(config, loader, prefix, shape, rope));
  append_qwen_mlp(layer, config, loader, prefix, shape, 0);
  for (int later = 1; loader.has(fmt::format("mtp.layers.{}.input_layernorm.weight", later)); ++later)
    loader.ignore(fmt::format("mtp.layers.{}.", later));
  return mtp_module(loader, shape, std::move(layer),
                    {"mtp.pre_fc_norm_embedding", "mtp.pre_fc_norm_hidden", "mtp.fc", "mtp.norm"});
}

constexpr std::string_view kQwen35Defaults = R"({
  "vocab_size": 248320, "hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 32,
  "num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 32768,
  "partial_rotary_factor": 0.25, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
  "linear_num_key_heads": 16, "linear_num_value_heads": 32})";
constexpr std::string_view kQwen35MoeDefaults = R"({
  "vocab_size": 248320, "hidden_size": 2048, "num_hidden_layers": 40,
  "num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 256, "max_position_embeddings": 32768,
  "partial_rotary_factor": 0.25, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
  "linear_num_key_heads": 16, "linear_num_value_heads": 32, "moe_intermediate_size": 512,
  "shared_expert_intermediate_size": 512, "num_experts_per_tok": 8, "num_experts": 256})";
constexpr std::string_view kQwen3NextDefaults = R"({
  "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 48,
  "num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 256, "max_position_embeddings": 32768,
  "partial_rotary_factor": 0.25, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
  "linear_num_key_heads": 16, "linear_num_value_heads": 32, "moe_intermediate_size": 512,
  "shared_expert_intermediate_size": 512, "num_experts_per_tok": 10, "num_experts": 512, "norm_topk_prob": true})";

}  // namespace

extern const Family kQwen3Next{.architecture = "Qwen3NextForCausalLM",
                               .model_type = "qwen3_next",
                               .build = build_qwen_hybrid<true>,
                               .defaults = kQwen3NextDefaults,
                               .fixed = Family::kNoWindow,
                               .reads_layer_types = true,
                               .turns_part = true,
                               .build_mtp = build_qwen_mtp,
                               .derive = derive_qwen_hybrid};
extern constexpr Family kQwen35Text{.architecture = "Qwen3_5ForCausalLM",
                                    .model_type = "qwen3_5_text",
                                    .build = build_qwen_hybrid<false>,
                                    .defaults = kQwen35Defaults,
                                    .fixed = R"({"use_sliding_window": false, "num_experts": 0})",
                                    .reads_layer_types = true,
                                    .turns_part = true,
                                    .build_mtp = build_qwen_mtp,
                                    .derive = derive_qwen_hybrid};
extern constexpr Family kQwen35MoeText{.architecture = "Qwen3_5MoeForCausalLM",
                                       .model_type = "qwen3_5_moe_text",
                                       .build = build_qwen_hybrid<false>,
                                       .defaults = kQwen35MoeDefaults,
                                       .fixed = R"({"use_sliding_window": false, "intermediate_size": 1,
                                         "norm_topk_prob": true, "mlp_only_layers": null, "decoder_sparse_step": 1})",
                                       .reads_layer_types = true,
                                       .turns_part = true,
                                       .build_mtp = build_qwen_mtp,
                                       .derive = derive_qwen_hybrid};
extern const Family kQwen35 = kQwen35Text.inside({"Qwen3_5ForConditionalGeneration", "qwen3_5", {"visual."}, false});
extern const Family kQwen35Moe =
    kQwen35MoeText.inside({"Qwen3_5MoeForConditionalGeneration", "qwen3_5_moe", {"visual."}, false});

}  // namespace outrider
