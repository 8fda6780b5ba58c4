// The encoders: BERT, RoBERTa, which counts positions from after its padding token, and ModernBERT.
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "base/error.h"
#include "models/blocks/attention.h"
#include "models/blocks/feed_forward.h"
#include "models/config.h"
#include "models/families.h"
#include "models/layer_types.h"
#include "models/weights/tensor_views.h"

namespace outrider {
namespace {

PagedAttention encoder_attention(const Settings& config) {
  const int hidden = config.size("hidden_size");
  const int count = config.size("num_attention_heads");
  if (hidden % count != 0)
    fail("hidden_size in {} is not a multiple of num_attention_heads; restore the file", config.origin());
  const int head_dim = hidden / count;
  return {.state = {.heads = {count, count, head_dim}, .is_transient = true},
          .scale = 1 / std::sqrt(static_cast<float>(head_dim)),
          .sight = {.is_causal = false}};
}

Norm bert_norm(const Settings& config, WeightLoader& loader, const std::string& module) {
  return loader.layer_norm(module + ".LayerNorm", config.size("hidden_size"),
                           static_cast<float>(config.number("layer_norm_eps").value_or(0)));
}

Layer bert_layer(const Settings& config, WeightLoader& loader, const std::string& prefix) {
  const int hidden = config.size("hidden_size");
  const int inner = config.size("intermediate_size");
  const auto module = [&](const char* name, int outputs) { return Module{prefix + name, outputs, true}; };
  Attention attention;
  attention.query_key_value =
      loader.linear({module("attention.self.query", hidden), module("attention.self.key", hidden),
                     module("attention.self.value", hidden)},
                    hidden);
  attention.core = encoder_attention(config);
  attention.output_projection = loader.linear({module("attention.output.dense", hidden)}, hidden);
  attention.residual_norm = bert_norm(config, loader, prefix + "attention.output");
  FeedForward mlp{{},
                  {loader.linear({module("intermediate.dense", inner)}, hidden),
                   loader.linear({module("output.dense", hidden)}, inner)},
                  read_activation(config, "hidden_act", "gelu")};
  mlp.residual_norm = bert_norm(config, loader, prefix + "output");
  return layer_of(std::move(attention), std::move(mlp));
}

// The first checkpoints have TensorFlow's names for a norm's tensors.
std::string without_tensorflow_names(std::string name) {
  for (const auto& [old, now] : {std::pair<std::string_view, const char*>{".gamma", ".weight"}, {".beta", ".bias"}}) {
    if (name.ends_with(old)) name.replace(name.size() - old.size(), old.size(), now);
  }
  return name;
}

ModelParts bert_model(const Settings& config, WeightLoader& loader, int max_model_len, const std::string& root,
                      int first_position) {
  if (config.is_set("is_decoder") || config.text("position_embedding_type").value_or("absolute") != "absolute")
    fail("{} sets is_decoder or position_embedding_type, which is not supported; choose another model",
         config.origin());
  const int positions = config.size("max_position_embeddings");
  if (max_model_len > positions - first_position) {
    fail("this model has embeddings for only {} positions; lower --max-model-len from {}", positions - first_position,
         max_model_len);
  }
  loader.rename(without_tensorflow_names);
  loader.add_alias(root, "");
  // Buffers that older checkpoints saved, and the heads of pretraining.
  for (const char* part : {".position_ids", ".token_type_ids", "cls.predictions.", "cls.seq_relationship.", "lm_head."})
    loader.ignore(part);
  const int hidden = config.size("hidden_size");
  const auto table = [&](const char* name, int rows) {
    Linear matrix = loader.table({root + name, rows}, hidden);
    matrix.keep_float32();
    matrix.split({Split::Kind::kReplicated});
    return matrix;
  };
  const Linear embedding =
      loader.embedding({root + "embeddings.word_embeddings", config.size("vocab_size")}, hidden, false);
  std::vector<Layer> layers;
  for (int index = 0; index < config.size("num_hidden_layers"); ++index)
    layers.push_back(bert_layer(config, loader, fmt::format("{}encoder.layer.{}.", root, index)));
  return {.embedding = embedding,
          .positions = table("embeddings.position_embeddings", positions),
          .backbone = {loader.rank(), std::move(layers), loader.precision().cache_dtype},
          .head = embedding,
          .first_position = first_position,
          .token_types = table("embeddings.token_type_embeddings", config.size("type_vocab_size")),
          .embedding_norm = bert_norm(config, loader, root + "embeddings")};
}

// A cap of one is tanh.
std::vector<Pooler::Layer> tanh_classifier(const Settings& config, WeightLoader& loader, const char* dense,
                                           const Module& output) {
  const int hidden = config.size("hidden_size");
  return {{loader.linear({{dense, hidden, true}}, hidden).with_cap(1)}, {loader.linear({output}, hidden)}};
}

ModelParts build_bert(const Settings& config, WeightLoader& loader, int max_model_len) {
  return bert_model(config, loader, max_model_len, "bert.", 0);
}

std::vector<Pooler::Layer> build_bert_classifier(const Settings& config, WeightLoader& loader, int labels) {
  return tanh_classifier(config, loader, "bert.pooler.dense", {"classifier", labels, true});
}

int roberta_first_position(const Settings& config) {
  const int padding = config.integer("pad_token_id").value_or(-1);
  if (padding < 0 || padding >= config.size("max_position_embeddings") - 1)
    fail("{} needs a pad_token_id below its max_position_embeddings; restore the file", config.origin());
  return padding + 1;
}

Settings derive_roberta(const Settings& config) {
  return {Json{{"max_seq_len", config.size("max_position_embeddings") - roberta_first_position(config)}}, ""};
}

ModelParts build_roberta(const Settings& config, WeightLoader& loader, int max_model_len) {
  return bert_model(config, loader, max_model_len, "roberta.", roberta_first_position(config));
}

std::vector<Pooler::Layer> build_roberta_classifier(const Settings& config, WeightLoader& loader, int labels) {
  loader.ignore("pooler.dense.");
  return tanh_classifier(config, loader, "classifier.dense", {"classifier.out_proj", labels, true});
}

Norm modern_norm(const Settings& config, WeightLoader& loader, const std::string& module) {
  return loader.layer_norm(module, config.size("hidden_size"),
                           static_cast<float>(config.number("norm_eps").value_or(0)), config.is_set("norm_bias"));
}

Layer modern_layer(const Settings& config, WeightLoader& loader, int index, PagedAttention core) {
  const std::string prefix = fmt::format("model.layers.{}.", index);
  const int hidden = config.size("hidden_size");
  const int inner = config.size("intermediate_size");
  Attention attention;
  if (index > 0) attention.input_norm = modern_norm(config, loader, prefix + "attn_norm");
  attention.query_key_value =
      loader.linear({{prefix + "attn.Wqkv", 3 * hidden, config.is_set("attention_bias")}}, hidden);
  attention.core = std::move(core);
  attention.output_projection = loader.linear({{prefix + "attn.Wo", hidden, config.is_set("attention_bias")}}, hidden);
  FeedForward mlp{modern_norm(config, loader, prefix + "mlp_norm"),
                  {loader.rearranged({prefix + "mlp.Wi", 2 * inner, config.is_set("mlp_bias")}, hidden,
                                     {consecutive(0, inner), consecutive(inner, inner)}, WeightLoader::Layout::kGated),
                   loader.linear({{prefix + "mlp.Wo", hidden, config.is_set("mlp_bias")}}, inner)},
                  read_activation(config, "hidden_activation", "gelu")};
  return layer_of(std::move(attention), std::move(mlp));
}

Settings derive_modern(const Settings& config) {
  const int period = config.size("global_attn_every_n_layers");
  return default_layer_types(config,
                             [&](int layer) { return layer % period == 0 ? kFullAttention : kSlidingAttention; });
}

ModelParts build_modern(const Settings& config, WeightLoader& loader, int max_model_len) {
  const int radius = config.size("local_attention") / 2;
  if (config.is_set("rope_scaling") || radius == 0)
    fail("{} sets rope_scaling, or a local_attention of 1, which is not supported; remove it", config.origin());
  PagedAttention full = encoder_attention(config);
  PagedAttention local = full;
  const int head_dim = full.state.heads.head_dim;
  full.rope = std::make_shared<const Rope>(read_rope_settings(config), head_dim, max_model_len);
  local.rope = std::make_shared<const Rope>(read_sliding_rope_settings(config), head_dim, max_model_len);
  local.sight.radius = radius;
  loader.ignore("decoder.");  // The head of pretraining.
  const Linear embedding = loader.embedding({"model.embeddings.tok_embeddings", config.size("vocab_size")},
                                            config.size("hidden_size"), false);
  std::vector<Layer> layers;
  for (const std::string& type : read_layer_types(config, {kFullAttention, kSlidingAttention}))
    layers.push_back(
        modern_layer(config, loader, static_cast<int>(layers.size()), type == kFullAttention ? full : local));
  return {.embedding = embedding,
          .backbone = {loader.rank(), std::move(layers), loader.precision().cache_dtype},
          .final_norm = modern_norm(config, loader, "model.final_norm"),
          .head = embedding,
          .embedding_norm = modern_norm(config, loader, "model.embeddings.norm")};
}

std::vector<Pooler::Layer> build_modern_classifier(const Settings& config, WeightLoader& loader, int labels) {
  const int hidden = config.size("hidden_size");
  return {{loader.linear({{"head.dense", hidden, config.is_set("classifier_bias")}}, hidden),
           read_activation(config, "classifier_activation", "gelu")},
          {loader.linear({{"classifier", labels, true}}, hidden), Activation::kNone,
           modern_norm(config, loader, "head.norm")}};
}

constexpr std::string_view kBertDefaults = R"({
  "vocab_size": 30522, "hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12,
  "intermediate_size": 3072, "max_position_embeddings": 512, "type_vocab_size": 2, "layer_norm_eps": 1e-12,
  "pad_token_id": 1})";
constexpr std::string_view kBertFixed = R"({
  "use_sliding_window": false, "rope_parameters": null, "rope_scaling": null, "partial_rotary_factor": null,
  "classifier_pooling": "cls"})";

constexpr std::string_view kModernDefaults = R"({
  "vocab_size": 50368, "hidden_size": 768, "num_hidden_layers": 22, "num_attention_heads": 12,
  "intermediate_size": 1152, "max_position_embeddings": 8192, "norm_eps": 1e-5, "local_attention": 128,
  "global_attn_every_n_layers": 3, "rope_theta": 160000, "rope_local_base_freq": 10000, "classifier_pooling": "cls",
  "rope_parameters": {"full_attention": {"rope_type": "default"}, "sliding_attention": {"rope_type": "default"}}})";

constexpr Family roberta_family(std::string_view architecture, std::string_view model_type) {
  return {.architecture = architecture,
          .model_type = model_type,
          .build = build_roberta,
          .defaults = kBertDefaults,
          .fixed = kBertFixed,
          .derive = derive_roberta,
          .build_classifier = build_roberta_classifier};
}

}  // namespace

extern const Family kBert{.architecture = "BertModel",
                          .model_type = "bert",
                          .build = build_bert,
                          .defaults = kBertDefaults,
                          .fixed = kBertFixed,
                          .build_classifier = build_bert_classifier};
extern const Family kRoberta = roberta_family("RobertaModel", "roberta");
extern const Family kXlmRoberta = roberta_family("XLMRobertaModel", "xlm-roberta");
extern const Family kModernBert{
    .architecture = "ModernBertModel",
    .model_type = "modernbert",
    .build = build_modern,
    .defaults = kModernDefaults,
    .fixed = Family::kNoWindow,
    .aliases = R"({"global_rope_theta": "rope_theta", "local_rope_theta": "rope_local_base_freq"})",
    .reads_layer_types = true,
    .derive = derive_modern,
    .build_classifier = build_modern_classifier};

}  // namespace outrider
