#include "models/families/llama.h"

#include <cmath>
#include <functional>
#include <utility>
#include <vector>

#include "base/error.h"
#include "models/config.h"
#include "models/families.h"
#include "models/weights/tensor_views.h"
#include "models/windows.h"

namespace outrider {
namespace {

constexpr int kLargestHead = 4096;

ModelParts build_variant(const Settings& config, WeightLoader& loader, int max_model_len, const LlamaLayerShape& shape,
                         LlamaVariant variant) {
  const auto rope = std::make_shared<const Rope>(config, shape.heads.head_dim, max_model_len);
  return llama_model(config, loader, shape, [&](const std::string& prefix, int index) {
    variant.window = layer_window(config, index);
    return llama_layer(loader, prefix, shape, rope, variant);
  });
}

}  // namespace

LlamaLayerShape::LlamaLayerShape(const Settings& config, int default_head_dim)
    : hidden(config.size("hidden_size")),
      inner(config.size("intermediate_size")),
      epsilon(static_cast<float>(config.number("rms_norm_eps").value_or(1e-6))),
      activation(read_activation(config, "hidden_act", "silu")) {
  heads.heads = config.size("num_attention_heads");
  heads.kv_heads = config.size("num_key_value_heads", heads.heads);
  heads.head_dim = config.size("head_dim", default_head_dim > 0 ? default_head_dim : hidden / heads.heads);
  if (heads.heads % heads.kv_heads != 0 || heads.heads > kLargestHead || heads.head_dim > kLargestHead) {
    fail(
        "{} gives {} attention heads of {} features for a num_key_value_heads of {}, which no model can have; restore "
        "the file",
        config.origin(), heads.heads, heads.head_dim, heads.kv_heads);
  }
}

Attention llama_attention(WeightLoader& loader, const std::string& prefix, const LlamaLayerShape& shape,
                          std::shared_ptr<const Rope> rope, const LlamaVariant& variant) {
  const std::string module = prefix + variant.module;
  const HeadShape& heads = shape.heads;
  const bool bias = variant.query_key_value_bias;
  std::vector<Module> projections{{module + "q_proj", heads.query_width(), bias},
                                  {module + "k_proj", heads.key_width(), bias},
                                  {module + "v_proj", heads.key_width(), bias}};
  if (variant.fused_query_key_value)
    projections = {{module + "qkv_proj", heads.query_width() + 2 * heads.key_width(), bias}};
  Attention attention;
  if (variant.gates == LlamaVariant::Gates::kInQueries) {
    attention.gates = heads.head_dim;
    projections.front().outputs *= 2;
    projections.front().order = ungrouped(heads.heads, {heads.head_dim, heads.head_dim});
  } else if (variant.gates == LlamaVariant::Gates::kByHead) {
    attention.gates = 1;
    projections.insert(projections.begin() + 1, {module + "g_proj", heads.heads});
  }
  attention.query_key_value =
      loader.linear(projections, variant.attention_inputs > 0 ? variant.attention_inputs : shape.hidden);
  attention.core = {.state = {.heads = heads, .window = variant.window},
                    .scale = 1 / std::sqrt(static_cast<float>(heads.head_dim)),
                    .rope = std::move(rope),
                    .sight = {variant.is_causal}};
  attention.output_projection =
      loader.linear({{module + "o_proj", shape.hidden, variant.output_bias}}, heads.query_width());
  if (variant.attention_norm) attention.input_norm = shape.norm(loader, prefix + "input_layernorm");
  if (variant.head_norms) {
    attention.core.query_norm = loader.rms_norm(module + "q_norm", heads.head_dim, shape.epsilon, shape.norm_offset);
    attention.core.key_norm = loader.rms_norm(module + "k_norm", heads.head_dim, shape.epsilon, shape.norm_offset);
  }
  if (variant.whole_norms) {
    attention.whole_norms = {loader.rms_norm(module + "q_norm", heads.query_width(), shape.epsilon),
                             loader.rms_norm(module + "k_norm", heads.key_width(), shape.epsilon)};
  }
  // Old versions of Transformers saved the frequencies, which follow from the config.
  loader.ignore(module + "rotary_emb.");
  return attention;
}

Mlp gated_mlp(WeightLoader& loader, const std::string& prefix, int hidden, int inner, bool bias,
              const MlpNames& names) {
  return {loader.linear({{prefix + names.gate, inner, bias}, {prefix + names.up, inner, bias}}, hidden,
                        WeightLoader::Layout::kGated),
          loader.linear({{prefix + names.down, hidden, bias}}, inner)};
}

Mlp fused_mlp(WeightLoader& loader, const std::string& prefix, int hidden, int inner, const char* gate_up,
              const char* down) {
  return {loader.rearranged({prefix + gate_up, 2 * inner}, hidden, {consecutive(0, inner), consecutive(inner, inner)},
                            WeightLoader::Layout::kGated),
          loader.linear({{prefix + down, hidden}}, inner)};
}

FeedForward llama_mlp(WeightLoader& loader, const std::string& prefix, const LlamaLayerShape& shape, bool bias) {
  return {shape.mlp_norm(loader, prefix), gated_mlp(loader, prefix + "mlp.", shape.hidden, shape.inner, bias),
          shape.activation};
}

Layer llama_layer(WeightLoader& loader, const std::string& prefix, const LlamaLayerShape& shape,
                  std::shared_ptr<const Rope> rope, const LlamaVariant& variant) {
  Attention attention = llama_attention(loader, prefix, shape, std::move(rope), variant);
  return layer_of(std::move(attention), llama_mlp(loader, prefix, shape, variant.mlp_bias));
}

ModelParts llama_model(const Settings& config, WeightLoader& loader, const LlamaLayerShape& shape,
                       const std::function<Layer(const std::string& prefix, int index)>& make_layer,
                       const OuterNames& names) {
  const bool tied = config.flag("tie_word_embeddings").value_or(false);
  const Linear embedding = loader.embedding({names.embedding, config.size("vocab_size")}, shape.hidden, tied);
  std::vector<Layer> layers;
  for (int index = 0; index < config.size("num_hidden_layers"); ++index) {
    layers.push_back(make_layer(fmt::format("model.layers.{}.", index), index));
  }
  return {.embedding = embedding,
          .backbone = {loader.rank(), std::move(layers), loader.precision().cache_dtype},
          .final_norm = shape.norm(loader, names.norm),
          .head = loader.head(embedding, tied)};
}

MtpModule mtp_module(WeightLoader& loader, const LlamaLayerShape& shape, Layer layer, const MtpNames& names) {
  // These are copies of the model's own.
  loader.ignore("mtp.embed_tokens.");
  loader.ignore("mtp.shared_head.head.");
  MtpModule module{.embedding_norm = shape.norm(loader, names.embedding_norm),
                   .state_norm = shape.norm(loader, names.state_norm),
                   .projection = loader.linear({{names.projection, shape.hidden}}, 2 * shape.hidden),
                   .final_norm = shape.norm(loader, names.final_norm)};
  module.layers.push_back(std::move(layer));
  return module;
}

namespace {

ModelParts build_llama(const Settings& config, WeightLoader& loader, int max_model_len) {
  const bool bias = config.flag("attention_bias").value_or(false);
  const LlamaVariant variant{
      .query_key_value_bias = bias, .output_bias = bias, .mlp_bias = config.flag("mlp_bias").value_or(false)};
  return build_variant(config, loader, max_model_len, LlamaLayerShape(config), variant);
}

// Mistral with queries that grow beyond the original context.
ModelParts build_ministral3(const Settings& config, WeightLoader& loader, int max_model_len) {
  const LlamaLayerShape shape(config);
  const RopeSettings settings = read_rope_settings(config);
  const auto rope = std::make_shared<const Rope>(settings, shape.heads.head_dim, max_model_len);
  const auto beta = static_cast<float>(settings.parameters.number("llama_4_scaling_beta").value_or(0));
  // Only the types that use the original context let the config's top level replace their own.
  const bool uses_original = settings.type == "yarn" || settings.type == "llama3" || settings.type == "longrope";
  const int period = uses_original
                         ? settings.original_length
                         : settings.parameters.size("original_max_position_embeddings", settings.original_length);
  return llama_model(config, loader, shape, [&](const std::string& prefix, int index) {
    Attention attention = llama_attention(loader, prefix, shape, rope, {.window = layer_window(config, index)});
    attention.core.query_beta = max_model_len > period ? beta : 0;
    attention.core.query_period = period;
    return layer_of(std::move(attention), llama_mlp(loader, prefix, shape, false));
  });
}

ModelParts build_qwen2(const Settings& config, WeightLoader& loader, int max_model_len) {
  return build_variant(config, loader, max_model_len, LlamaLayerShape(config), {.query_key_value_bias = true});
}

ModelParts build_qwen3(const Settings& config, WeightLoader& loader, int max_model_len) {
  const bool bias = config.flag("attention_bias").value_or(false);
  return build_variant(config, loader, max_model_len, LlamaLayerShape(config, 128),
                       {.query_key_value_bias = bias, .output_bias = bias, .head_norms = true});
}

constexpr std::string_view kLlamaDefaults = R"({
  "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
  "num_attention_heads": 32, "max_position_embeddings": 2048})";
constexpr std::string_view kMistralDefaults = R"({
  "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
  "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096})";
constexpr std::string_view kMinistral3Defaults = R"({
  "vocab_size": 131072, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 34,
  "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 262144,
  "rms_norm_eps": 1e-5, "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e6, "factor": 16,
  "original_max_position_embeddings": 16384, "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1}})";
constexpr std::string_view kQwenDefaults = R"({
  "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32,
  "num_attention_heads": 32, "num_key_value_heads": 32, "max_position_embeddings": 32768, "sliding_window": 4096,
  "max_window_layers": 28})";
constexpr std::string_view kQwen3VlDefaults = R"({
  "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32,
  "num_attention_heads": 32, "num_key_value_heads": 32, "max_position_embeddings": 128000, "rope_theta": 5e5})";
constexpr std::string_view kAsMistral = R"({"use_sliding_window": true, "attention_bias": false, "mlp_bias": false})";

constexpr Family::Multimodal kMistralWithVision{.architecture = "Mistral3ForConditionalGeneration",
                                                .model_type = "mistral3",
                                                .towers = {"vision_tower.", "multi_modal_projector."}};
// On text alone, M-RoPE's three positions are equal, which makes it plain RoPE.
constexpr Family kQwen3VlText{
    .model_type = "qwen3_vl_text", .build = build_qwen3, .defaults = kQwen3VlDefaults, .fixed = Family::kNoWindow};

}  // namespace

extern constexpr Family kLlama{.architecture = "LlamaForCausalLM",
                               .model_type = "llama",
                               .build = build_llama,
                               .defaults = kLlamaDefaults,
                               .fixed = Family::kNoWindow};
extern constexpr Family kMistral{.architecture = "MistralForCausalLM",
                                 .model_type = "mistral",
                                 .build = build_llama,
                                 .defaults = kMistralDefaults,
                                 .fixed = kAsMistral,
                                 .reads_layer_types = true};
extern const Family kMinistral{.architecture = "MinistralForCausalLM",
                               .model_type = "ministral",
                               .build = build_llama,
                               .defaults = kMistralDefaults,
                               .fixed = kAsMistral,
                               .reads_layer_types = true};
extern constexpr Family kMinistral3{.architecture = "Ministral3ForCausalLM",
                                    .model_type = "ministral3",
                                    .build = build_ministral3,
                                    .defaults = kMinistral3Defaults,
                                    .fixed = Family::kWindow};
extern const Family kMistral3 = kMistral.inside(kMistralWithVision);
extern const Family kMistral3OfMinistral3 = kMinistral3.inside(kMistralWithVision);
extern const Family kIdefics3 =
    kLlama.inside({"Idefics3ForConditionalGeneration", "idefics3", {"vision_model.", "model.connector."}, false});
extern const Family kSmolVlm =
    kLlama.inside({"SmolVLMForConditionalGeneration", "smolvlm", {"vision_model.", "model.connector."}, false});
extern const Family kQwen2{.architecture = "Qwen2ForCausalLM",
                           .model_type = "qwen2",
                           .build = build_qwen2,
                           .defaults = kQwenDefaults,
                           .fixed = "{}",
                           .sliding = Family::Sliding::kLater,
                           .reads_layer_types = true};
extern const Family kQwen3{.architecture = "Qwen3ForCausalLM",
                           .model_type = "qwen3",
                           .build = build_qwen3,
                           .defaults = kQwenDefaults,
                           .fixed = "{}",
                           .sliding = Family::Sliding::kLater,
                           .reads_layer_types = true};
extern const Family kQwen3Vl = kQwen3VlText.inside({.architecture = "Qwen3VLForConditionalGeneration",
                                                    .model_type = "qwen3_vl",
                                                    .towers = {"visual."},
                                                    .ties_embeddings = false});

}  // namespace outrider
