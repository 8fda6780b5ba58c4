#include "models/families/deepseek_v4_config.h"

#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "base/error.h"
#include "models/layers/indexer.h"

namespace outrider::deepseek_v4 {
namespace {

constexpr const char* kSliding = "sliding_attention";
constexpr const char* kSparse = "compressed_sparse_attention";
constexpr const char* kHeavy = "heavily_compressed_attention";
constexpr const char* kRotaryShare = "partial_rotary_factor";
constexpr int kSparseRatio = 4;
constexpr int kHeavyRatio = 128;
constexpr int kLargestRatio = 1024;

template <typename Entry>
Entry entry_for_layer(const Settings& config, const char* key, const std::vector<Entry>& entries, int index) {
  if (index >= std::ssize(entries))
    fail("\"{}\" in {} has {} entries, but needs one for each layer", key, config.origin(), entries.size());
  return entries[index];
}

std::string attention_type(const Settings& config, int index) {
  if (config.has("layer_types")) return entry_for_layer(config, "layer_types", config.texts("layer_types"), index);
  if (!config.has("compress_ratios")) return index > 2 && index % 2 != 0 ? kSparse : kHeavy;
  const int ratio = entry_for_layer(config, "compress_ratios", config.integers("compress_ratios"), index);
  if (ratio != 0 && ratio != kSparseRatio && ratio != kHeavyRatio)
    fail("\"compress_ratios\" in {} has {}; only 0, 4 and 128 are supported", config.origin(), ratio);
  return ratio == 0 ? kSliding : ratio == kSparseRatio ? kSparse : kHeavy;
}

int ratio_of(const Settings& config, const char* type, const char* older_key, int fallback) {
  if (config.has(older_key)) return bounded_size(config, older_key, kLargestRatio);
  const std::optional<Settings> rates = config.child("compress_rates");
  return rates ? bounded_size(*rates, type, kLargestRatio) : fallback;
}

bool is_hashed(const Settings& config, int index) {
  if (!config.has("mlp_layer_types")) return index < config.integer("num_hash_layers").value_or(3);
  const std::string type = entry_for_layer(config, "mlp_layer_types", config.texts("mlp_layer_types"), index);
  if (type != "hash_moe" && type != "moe")
    fail("\"mlp_layer_types\" in {} has {}; only hash_moe and moe are supported", config.origin(), type);
  return type == "hash_moe";
}

// If the file has parameters for both.
std::optional<Settings> own_parameters(const Settings& config, const char* label) {
  const Settings all = read_rope_settings(config).parameters;
  return all.is_object("main") && all.is_object("compress") ? all.child(label) : std::nullopt;
}

RopeSettings rope_from(const Settings& config, const Json& parameters) {
  const Json patch{
      {"rope_parameters", parameters}, {"rope_scaling", nullptr}, {"original_max_position_embeddings", nullptr}};
  RopeSettings rope = read_rope_settings(config.patched({patch, ""}));
  if (rope.type == "yarn" && rope.parameters.mentions("truncate") && !rope.parameters.is_set("truncate"))
    fail("{} turns truncate off, which for DeepSeek-V4 Transformers does not obey; remove it", config.origin());
  return rope;
}

double rotary_share(const Settings& config) {
  constexpr double kUsualShare = 0.125;
  if (!config.has("qk_rope_head_dim")) return config.positive(kRotaryShare, kUsualShare);
  return config.positive(kRotaryShare, static_cast<double>(config.size("qk_rope_head_dim")) / config.size("head_dim"));
}

// In this order, as later ones match what earlier ones leave.
constexpr std::pair<std::string_view, std::string_view> kRenamed[] = {
    {".attn.", ".self_attn."},
    {".ffn.", ".mlp."},
    {".indexer.compressor.", ".compressor.indexer."},
    {"hc_head_", "hc_head.hc_"},
    {".attn_norm.", ".input_layernorm."},
    {".ffn_norm.", ".post_attention_layernorm."},
    {".hc_attn_", ".attn_hc."},
    {".hc_ffn_", ".ffn_hc."},
    {".attn_sink", ".sinks"},
    {".indexer.weights_proj.", ".compressor.indexer.scorer.weights_proj."},
    {".indexer.wq_b.", ".compressor.indexer.q_b_proj."},
    {".norm.", ".kv_norm."},
    {".ape", ".position_bias"},
    {".wq_a.", ".q_a_proj."},
    {".wq_b.", ".q_b_proj."},
    {".wkv.", ".kv_proj."},
    {".wgate.", ".gate_proj."},
    {".wo_a.", ".o_a_proj."},
    {".wo_b.", ".o_b_proj."},
    {".q_norm.", ".q_a_norm."},
    {".gate.bias", ".gate.e_score_correction_bias"},
    {".w1.", ".gate_proj."},
    {".w2.", ".down_proj."},
    {".w3.", ".up_proj."},
};

}  // namespace

LayerKind kind_of_layer(const Settings& config, int index) {
  const std::string type = attention_type(config, index);
  LayerKind kind{.is_indexed = type == kSparse, .is_hashed = is_hashed(config, index)};
  if (type == kSparse) {
    kind.ratio = ratio_of(config, kSparse, "compress_rate_csa", kSparseRatio);
  } else if (type == kHeavy) {
    kind.ratio = ratio_of(config, kHeavy, "compress_rate_hca", kHeavyRatio);
  } else if (type != kSliding) {
    fail("\"layer_types\" in {} has {}; only {}, {} and {} are supported", config.origin(), type, kSliding, kSparse,
         kHeavy);
  }
  return kind;
}

RopeSettings main_rope(const Settings& config) {
  if (const std::optional<Settings> own = own_parameters(config, "main")) return rope_from(config, own->json());
  return rope_from(config, {{"rope_theta", config.positive("rope_theta")}, {kRotaryShare, rotary_share(config)}});
}

RopeSettings compress_rope(const Settings& config) {
  if (const std::optional<Settings> own = own_parameters(config, "compress")) return rope_from(config, own->json());
  const RopeSettings scaled = read_rope_settings(config);
  Json parameters = scaled.parameters.json();
  parameters["rope_theta"] = config.positive("compress_rope_theta");
  parameters[kRotaryShare] = rotary_share(config);
  if (scaled.type == "yarn" && !scaled.parameters.mentions("attention_factor")) parameters["attention_factor"] = 1.0;
  return rope_from(config, parameters);
}

std::string name_in_transformers(std::string name) {
  if (name.starts_with("model.")) name.erase(0, std::string_view("model.").size());
  if (name == "head.weight" || name == "lm_head.weight") return "lm_head.weight";
  if (name == "embed.weight") return "model.embed_tokens.weight";
  for (const auto& [stored, own] : kRenamed) {
    if (const std::size_t at = name.find(stored); at != std::string::npos) name.replace(at, stored.size(), own);
  }
  return "model." + name;
}

}  // namespace outrider::deepseek_v4
