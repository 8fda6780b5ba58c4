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

// Settings that only some families have, with Transformers' names for them.
constexpr std::pair<const char*, const char*> kFamilyKeys[] = {{"attention.sliding_window", "sliding_window"},
                                                               {"attn_logit_softcapping", "attn_logit_softcapping"},
                                                               {"final_logit_softcapping", "final_logit_softcapping"},
                                                               {"rope.freq_base_swa", "rope_local_base_freq"},
                                                               {"expert_count", "num_local_experts"},
                                                               {"expert_used_count", "num_experts_per_tok"},
                                                               {"expert_feed_forward_length", "moe_intermediate_size"}};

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
  return metadata_.size(key("attention.key_length"),
                        metadata_.size(key("embedding_length")) / metadata_.size(key("attention.head_count")));
}

int ModelFile::key_heads() const {
  return metadata_.size(key("attention.head_count_kv"), metadata_.size(key("attention.head_count")));
}

std::vector<float> ModelFile::factors(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) return {};
  const auto& [file, entry] = found->second;
  if (file->size() >= entry.offset + entry.bytes) return open(found->second, name).to_floats();
  // So far there is only the header, from which the kind of RoPE and so the context must follow.
  std::vector<float> ones(std::min(entry.shape.front(), kMostFactors), 1);
  return ones;
}

void ModelFile::check_settings() const {
  const auto refuse = [&](const char* name) {
    fail("{} sets {} to {}, which is not supported; use another model", metadata_.origin(), key(name),
         metadata_.json().at(key(name)).dump());
  };
  for (const auto& [name, neutral] : kUnsupportedKeys) {
    if (const double value = metadata_.number(key(name)).value_or(0); value != 0 && value != neutral) refuse(name);
  }
  if (!metadata_.flag(key("attention.causal")).value_or(true)) refuse("attention.causal");
  for (const char* name : {"attention.value_length", "attention.key_length_swa", "attention.value_length_swa"}) {
    if (metadata_.size(key(name), head_dim()) != head_dim()) refuse(name);
  }
  const int turned = metadata_.size(key("rope.dimension_count"), head_dim());
  if (turned != head_dim() && model_type_ != "phi3" && model_type_ != "gpt_neox") refuse("rope.dimension_count");
  if (metadata_.size(key("rope.dimension_count_swa"), turned) != turned) refuse("rope.dimension_count_swa");
  const double theta = metadata_.positive(key("rope.freq_base"), kDefaultTheta);
  if (model_type_ == "gemma2" && metadata_.positive(key("rope.freq_base_swa"), theta) != theta)
    refuse("rope.freq_base_swa");
  if (metadata_.number(key("rope.scaling.attn_factor")).value_or(1) != 1 &&
      !tensors_.contains("rope_factors_long.weight"))
    refuse("rope.scaling.attn_factor");
}

Json ModelFile::describe_rope() const {
  if (const std::vector<float> divisors = factors("rope_freqs.weight"); !divisors.empty())
    return llama3_scaling(divisors, metadata_.positive(key("rope.freq_base"), kDefaultTheta), metadata_.origin());
  if (const std::vector<float> far = factors("rope_factors_long.weight"); !far.empty()) {
    return {{"rope_type", "longrope"},
            {"long_factor", far},
            {"short_factor", factors("rope_factors_short.weight")},
            {"attention_factor", metadata_.json().value(key("rope.scaling.attn_factor"), Json())},
            {kOriginal, metadata_.size(key("rope.scaling.original_context_length"))}};
  }
  const double factor =
      metadata_.number(key("rope.scaling.factor")).value_or(metadata_.number(key("rope.scale_linear")).value_or(0));
  const std::string type = metadata_.text(key("rope.scaling.type")).value_or("linear");
  if (type == "none" || factor == 0) return {};
  Json scaling{{"rope_type", type}, {"factor", factor}};
  for (const auto& [own, theirs] : {std::pair("original_context_length", kOriginal),
                                    {"yarn_beta_fast", "beta_fast"},
                                    {"yarn_beta_slow", "beta_slow"}}) {
    if (const auto value = metadata_.number(key("rope.scaling.") + own)) scaling[theirs] = *value;
  }
  if (const auto truncates = metadata_.flag(key("rope.scaling.yarn_truncate"))) scaling["truncate"] = *truncates;
  // The converter puts two settings here: YaRN's amplitude, which is above 1, and a multiplier of at most 1 that
  // Transformers does not read.
  if (const double amplitude = metadata_.number(key("rope.scaling.yarn_attn_factor")).value_or(0); amplitude > 1)
    scaling["attention_factor"] = amplitude;
  return scaling;
}

// The pattern is a flag for each layer, or the length of a run whose last layer does not slide. With 0, all do.
Json ModelFile::describe_layer_types() const {
  const std::string name = key("attention.sliding_window_pattern");
  const Json& pattern = metadata_.json().at(name);
  Json types = Json::array();
  const auto add = [&](bool slides) { types.push_back(slides ? "sliding_attention" : "full_attention"); };
  if (pattern.is_array()) {
    for (const Json& slides : pattern) add(slides != false && slides != 0);
    return types;
  }
  const int run = metadata_.integer(name).value_or(0);
  // No file has fewer tensors than layers.
  const auto layers = std::min<std::int64_t>(metadata_.size(key("block_count")), std::ssize(tensors_));
  for (int layer = 1; layer <= layers; ++layer) add(run <= 0 || layer % run != 0);
  return types;
}

Json ModelFile::describe_gemma() const {
  // No file says how scores are scaled. Only the 27B models, known by their depth, do not use the head's width.
  const bool is_largest = metadata_.size(key("block_count")) == (model_type_ == "gemma2" ? 46 : 62);
  const int share = metadata_.size(key("embedding_length")) / metadata_.size(key("attention.head_count"));
  Json config{{"query_pre_attn_scalar", is_largest ? share : head_dim()}};
  if (model_type_ != "gemma2" && !metadata_.has(key("attention.sliding_window"))) {
    config["sliding_window_pattern"] = 1;
  } else if (metadata_.has(key("attention.sliding_window_pattern"))) {
    config["layer_types"] = describe_layer_types();
  }
  return config;
}

Json ModelFile::describe_family() const {
  if (model_type_ == "gpt2") {
    return {{"n_embd", metadata_.size(key("embedding_length"))},
            {"n_inner", metadata_.size(key("feed_forward_length"))},
            {"n_layer", metadata_.size(key("block_count"))},
            {"n_head", metadata_.size(key("attention.head_count"))},
            {"n_positions", metadata_.size(key("context_length"))},
            {"layer_norm_epsilon", metadata_.positive(key("attention.layer_norm_epsilon"))}};
  }
  // The extra half survives the rounding down of the share times the head's width.
  const double rotated = std::min((metadata_.size(key("rope.dimension_count"), head_dim()) + 0.5) / head_dim(), 1.0);
  Json config{{"partial_rotary_factor", rotated}};
  if (model_type_ == "gpt_neox") {
    config["rotary_pct"] = rotated;
    config["rotary_emb_base"] = metadata_.positive(key("rope.freq_base"), kDefaultTheta);
    config["layer_norm_eps"] = metadata_.positive(key("attention.layer_norm_epsilon"));
    config["use_parallel_residual"] = metadata_.flag(key("use_parallel_residual")).value_or(true);
    return config;
  }
  config["rms_norm_eps"] = metadata_.positive(key("attention.layer_norm_rms_epsilon"));
  if (model_type_ == "llama") return config;
  for (const auto& [own, theirs] : kFamilyKeys) {
    if (const double value = metadata_.number(key(own)).value_or(0); value > 0) config[theirs] = value;
  }
  if (model_type_ == "phi3")
    config[kOriginal] =
        metadata_.size(key("rope.scaling.original_context_length"), metadata_.size(key("context_length")));
  if (model_type_ == "qwen3_moe") config["norm_topk_prob"] = true;
  if (model_type_.starts_with("gemma")) config.update(describe_gemma());
  return config;
}

// By the type that takes the most bytes.
Json ModelFile::describe_quantization() const {
  std::map<const TensorType*, std::uint64_t> bytes;
  for (const auto& [name, tensor] : tensors_) bytes[tensor.entry.type] += tensor.entry.bytes;
  const TensorType& type = *std::ranges::max_element(bytes, {}, [](const auto& entry) { return entry.second; })->first;
  if (type.decode == nullptr) return {};
  return {{"quant_method", "gguf"}, {"type", type.name}, {"bits", type.format.bits}, {"group_size", 32}};
}

Settings ModelFile::config() const {
  const auto embedding = tensors_.find("token_embd.weight");
  if (embedding == tensors_.end()) fail("{} has no token_embd.weight; name a whole model", metadata_.origin());
  check_settings();
  const bool has_halves =
      std::ranges::any_of(tensors_, [](const auto& entry) { return entry.second.entry.type->name == "F16"; });
  const Settings common{{{"model_type", model_type_},
                         {"dtype", has_halves ? "float16" : "bfloat16"},
                         {"vocab_size", embedding->second.entry.shape.front()},
                         {"hidden_size", metadata_.size(key("embedding_length"))},
                         {"intermediate_size", metadata_.size(key("feed_forward_length"))},
                         {"num_hidden_layers", metadata_.size(key("block_count"))},
                         {"num_attention_heads", metadata_.size(key("attention.head_count"))},
                         {"num_key_value_heads", key_heads()},
                         {"head_dim", head_dim()},
                         {"max_position_embeddings", metadata_.size(key("context_length"))},
                         {"rope_theta", metadata_.positive(key("rope.freq_base"), kDefaultTheta)},
                         {"rope_scaling", describe_rope()},
                         {"attention_bias", tensors_.contains("blk.0.attn_output.bias")},
                         {"mlp_bias", tensors_.contains("blk.0.ffn_down.bias")},
                         {"tie_word_embeddings", !tensors_.contains("output.weight")},
                         {"eos_token_id", ending_tokens(metadata_)},
                         {"quantization_config", describe_quantization()}},
                        metadata_.origin()};
  return common.patched({describe_family(), metadata_.origin()});
}

}  // namespace outrider::gguf
