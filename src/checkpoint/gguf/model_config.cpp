// GGUF's metadata as Transformers' config.
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numbers>

#include "base/error.h"
#include "checkpoint/gguf/model_file.h"
#include "checkpoint/gguf/vocabulary.h"

namespace outrider::gguf {
namespace {

constexpr double kDefaultTheta = 10000;
constexpr const char* kOriginal = "original_max_position_embeddings";

constexpr std::int64_t kMostFactors = 2048;

// Settings of llama.cpp's other architectures, or of embedding models, each with a value at which it does nothing.
// Zero always stands for absent.
constexpr std::pair<const char*, double> kUnsupportedKeys[] = {
    {"attention.clamp_kqv", 0}, {"attention.max_alibi_bias", 0},
    {"attention.scale", 0},     {"attention.temperature_scale", 0},
    {"embedding_scale", 1},     {"logit_scale", 1},
    {"residual_scale", 1},      {"expert_weights_scale", 1},
    {"expert_group_count", 1},  {"expert_gating_func", 1},
    {"rope.scaling.alpha", 0}};

// The file has only what each frequency is divided by. Llama 3's settings differ in the largest of those alone.
Json llama3_scaling(const std::vector<float>& divisors, double theta, const std::string& origin) {
  constexpr double kOriginalLength = 8192;
  constexpr double kLow = 1;
  constexpr double kHigh = 4;
  const double factor = std::ranges::max(divisors);
  for (std::size_t pair = 0; pair < divisors.size(); ++pair) {
    const double frequency = std::pow(theta, -static_cast<double>(pair) / static_cast<double>(divisors.size()));
    const double kept =
        std::clamp((kOriginalLength * frequency / (2 * std::numbers::pi) - kLow) / (kHigh - kLow), 0.0, 1.0);
    if (!(std::abs(std::lerp(1 / factor, 1.0, kept) * divisors[pair] - 1) < 1e-3)) {
      fail("{} scales RoPE in another way than Llama 3; name the original model with --hf-config-path", origin);
    }
  }
  return {{"rope_type", "llama3"},
          {"factor", factor},
          {"low_freq_factor", kLow},
          {"high_freq_factor", kHigh},
          {kOriginal, static_cast<int>(kOriginalLength)}};
}

}  // namespace

int ModelFile::head_dim() const {
  return keys_.size("attention.key_length", keys_.size("embedding_length") / keys_.size("attention.head_count"));
}

// Hybrids list a size for each layer, which is zero where it does not apply.
int ModelFile::first_size(std::string_view key, std::optional<int> fallback) const {
  for (const int size : keys_.integers(key)) {
    if (size > 0) return size;
  }
  return fallback ? *fallback : keys_.size(key);
}

int ModelFile::key_heads() const { return first_size("attention.head_count_kv", keys_.size("attention.head_count")); }

int ModelFile::size_at(std::string_view key, int layer) const {
  const std::vector<int> sizes = keys_.integers(key);
  return layer < std::ssize(sizes) ? sizes[layer] : keys_.size(key);
}

int ModelFile::layers() const {
  const int all = keys_.size("block_count");
  // No file has fewer tensors than layers.
  if (all > std::ssize(tensors_)) refuse("block_count");
  const int predicting = keys_.integer("nextn_predict_layers").value_or(0);
  if (predicting < 0 || predicting >= all) refuse("nextn_predict_layers");
  // Some of DeepSeek-V4's files name a predicting layer that they neither hold nor count.
  if (architecture_->name == "deepseek4" && !has_tensor(fmt::format("blk.{}.nextn.eh_proj.weight", all - predicting)))
    return all;
  return all - predicting;
}

bool ModelFile::any_layer_has(std::string_view tensor) const {
  for (int layer = 0; layer < layers(); ++layer) {
    if (has_tensor(fmt::format("blk.{}.{}", layer, tensor))) return true;
  }
  return false;
}

Json ModelFile::layer_types(std::initializer_list<std::pair<std::string_view, std::string_view>> by_tensor,
                            std::string_view otherwise) const {
  Json types = Json::array();
  for (int layer = 0; layer < layers(); ++layer) {
    const auto* found = std::ranges::find_if(
        by_tensor, [&](const auto& entry) { return has_tensor(fmt::format("blk.{}.{}", layer, entry.first)); });
    types.push_back(found != by_tensor.end() ? found->second : otherwise);
  }
  return types;
}

void ModelFile::require_gating(Gating gating) const {
  const auto wanted = static_cast<int>(gating);
  if (keys_.integer("expert_gating_func").value_or(wanted) != wanted) refuse("expert_gating_func");
}

std::vector<float> ModelFile::factors(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) return {};
  const auto& [file, entry] = found->second;
  if (file->size() >= entry.offset + entry.bytes) return open_entry(file, entry, name).to_floats();
  // So far there is only the header, from which the kind of RoPE and so the context must follow.
  std::vector<float> ones(std::min(entry.shape.front(), kMostFactors), 1);
  return ones;
}

double ModelFile::rope_base() const { return keys_.positive("rope.freq_base", kDefaultTheta); }

// The extra half survives the rounding down of the share times the head's width.
double ModelFile::rotary_share() const {
  return std::min((keys_.size("rope.dimension_count", head_dim()) + 0.5) / head_dim(), 1.0);
}

void ModelFile::refuse(std::string_view key) const {
  fail("{} sets {}.{} to {}, which is not supported; use another model", keys_.origin(), architecture_->name, key,
       keys_.json().at(std::string(key)).dump());
}

void ModelFile::check_keys(const Settings& listed) const {
  const auto require = [&](const char* key, double neutral, bool may_be_zero = false) {
    if (listed.mentions(key)) return;
    if (const double value = keys_.number(key).value_or(neutral); value != neutral && !(may_be_zero && value == 0))
      refuse(key);
  };
  for (const auto& [key, neutral] : kUnsupportedKeys) require(key, neutral, true);
  if (!keys_.flag("attention.causal").value_or(true)) refuse("attention.causal");
  for (const char* key :
       {"attention.value_length", "attention.key_length_swa", "attention.value_length_swa", "rope.dimension_count"})
    require(key, head_dim());
  require("rope.dimension_count_swa", keys_.size("rope.dimension_count", head_dim()));
  if (!has_tensor("rope_factors_long.weight")) require("rope.scaling.attn_factor", 1);
}

Json ModelFile::describe_rope() const {
  if (const std::vector<float> divisors = factors("rope_freqs.weight"); !divisors.empty())
    return llama3_scaling(divisors, rope_base(), metadata_.origin());
  if (const std::vector<float> far = factors("rope_factors_long.weight"); !far.empty()) {
    return {{"rope_type", "longrope"},
            {"long_factor", far},
            {"short_factor", factors("rope_factors_short.weight")},
            {"attention_factor", keys_.json().value("rope.scaling.attn_factor", Json())},
            {kOriginal, keys_.size("rope.scaling.original_context_length")}};
  }
  const double factor = keys_.number("rope.scaling.factor").value_or(keys_.number("rope.scale_linear").value_or(0));
  const std::string type = keys_.text("rope.scaling.type").value_or("linear");
  if (type == "none" || factor == 0) return {};
  Json scaling{{"rope_type", type}, {"factor", factor}};
  for (const auto& [own, theirs] : {std::pair("original_context_length", kOriginal),
                                    {"yarn_beta_fast", "beta_fast"},
                                    {"yarn_beta_slow", "beta_slow"}}) {
    if (const auto value = keys_.number(std::string("rope.scaling.") + own)) scaling[theirs] = *value;
  }
  if (const auto truncates = keys_.flag("rope.scaling.yarn_truncate")) scaling["truncate"] = *truncates;
  // The converter puts two settings here: YaRN's amplitude, which is above 1, and a multiplier of at most 1 that
  // Transformers does not read.
  if (const double amplitude = keys_.number("rope.scaling.yarn_attn_factor").value_or(0); amplitude > 1)
    scaling["attention_factor"] = amplitude;
  return scaling;
}

// The full layers' frequencies are divided by one, or by so much that they do not turn.
Json ModelFile::rope_by_layer_type() const {
  const auto turning = static_cast<double>(std::ranges::count(factors("rope_freqs.weight"), 1));
  return {{"sliding_attention",
           {{"rope_type", "default"}, {"rope_theta", keys_.positive("rope.freq_base_swa", kDefaultTheta)}}},
          {"full_attention",
           {{"rope_type", "proportional"},
            {"rope_theta", rope_base()},
            {"partial_rotary_factor", turning > 0 ? std::min((2 * turning + 0.5) / head_dim(), 1.0) : 1}}}};
}

// The pattern is a flag for each layer, or the length of a run whose last layer does not slide. With 0, all do.
Json ModelFile::sliding_layer_types() const {
  const std::string name = "attention.sliding_window_pattern";
  const Json pattern = keys_.json().value(name, Json());
  Json types = Json::array();
  const auto add = [&](bool slides) { types.push_back(slides ? "sliding_attention" : "full_attention"); };
  if (pattern.is_array()) {
    for (const Json& slides : pattern) add(slides != false && slides != 0);
    return types;
  }
  const int run = keys_.integer(name).value_or(0);
  for (int layer = 1; layer <= layers(); ++layer) add(run <= 0 || layer % run != 0);
  return types;
}

// By the type that takes the most bytes.
Json ModelFile::describe_quantization() const {
  std::map<const TensorType*, std::uint64_t> bytes;
  for (const auto& [name, tensor] : tensors_) bytes[tensor.entry.type] += tensor.entry.bytes;
  const TensorType& type = *std::ranges::max_element(bytes, {}, [](const auto& entry) { return entry.second; })->first;
  if (type.format.bits == 0) return {};
  return {{"quant_method", "gguf"}, {"type", type.name}, {"bits", type.format.bits}, {"group_size", 32}};
}

Settings ModelFile::config() const {
  const auto embedding = tensors_.find("token_embd.weight");
  if (embedding == tensors_.end()) fail("{} has no token_embd.weight; name a whole model", metadata_.origin());
  const Settings listed = architecture_->listed(&Architecture::keys);
  check_keys(listed);
  const bool has_halves =
      std::ranges::any_of(tensors_, [](const auto& entry) { return entry.second.entry.type->name == "F16"; });
  Json config{{"model_type", architecture_->model_type},
              {"dtype", has_halves ? "float16" : "bfloat16"},
              {"vocab_size", embedding->second.entry.shape.front()},
              {"hidden_size", keys_.size("embedding_length")},
              {"intermediate_size",
               first_size("feed_forward_length", architecture_->has_experts ? std::optional(1) : std::nullopt)},
              {"num_hidden_layers", layers()},
              {"num_attention_heads", keys_.size("attention.head_count")},
              {"num_key_value_heads", key_heads()},
              {"head_dim", head_dim()},
              {"max_position_embeddings", keys_.size("context_length")},
              {"rope_theta", rope_base()},
              {"rope_scaling", listed.mentions("rope_freqs.weight") ? Json() : describe_rope()},
              {"attention_bias", any_layer_has("attn_output.bias")},
              {"mlp_bias", any_layer_has("ffn_down.bias")},
              {"tie_word_embeddings", !tensors_.contains("output.weight")},
              {"eos_token_id", ending_tokens(metadata_)},
              {"quantization_config", describe_quantization()}};
  const bool is_centered = listed.mentions("attention.layer_norm_epsilon");
  const double epsilon =
      keys_.positive(is_centered ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon");
  if (!is_centered) config["rms_norm_eps"] = epsilon;
  if (keys_.has("rope.dimension_sections")) config["mrope_section"] = keys_.integers("rope.dimension_sections");
  if (architecture_->has_experts) {
    config["num_local_experts"] = keys_.size("expert_count");
    config["num_experts_per_tok"] = keys_.size("expert_used_count");
  }
  for (const std::string& key : listed.keys()) {
    const std::optional<std::string> setting = listed.text(key);
    if (setting && keys_.has(key) && keys_.json().at(key) != 0) config[*setting] = keys_.json().at(key);
  }
  if (architecture_->describe != nullptr) architecture_->describe(*this, config);
  return {std::move(config), metadata_.origin()};
}

}  // namespace outrider::gguf
