#include "models/complete_config.h"

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "models/families.h"
#include "models/layers/rope_settings.h"

namespace outrider {
namespace {

// Beside a `text_config`, the outer settings count only for what concerns the whole model.
Settings text_settings(const Settings& config, const Family& family) {
  const std::optional<Settings> text = family.is_multimodal() ? config.child("text_config") : std::nullopt;
  if (!text) return config;
  Json merged = text->json();
  merged["tie_word_embeddings"] = family.ties_embeddings;
  if (text->has("eos_token_id"))
    merged["text_eos_token_id"] = text->json().at("eos_token_id");  // N-grams end at that one.
  for (const char* key :
       {"dtype", "torch_dtype", "eos_token_id", "quantization_config", "compression_config", "is_causal"}) {
    if (config.has(key)) merged[key] = config.json().at(key);
  }
  if (config.mentions("tie_word_embeddings")) merged["tie_word_embeddings"] = config.json().at("tie_word_embeddings");
  return {std::move(merged), config.origin()};
}

Settings under_own_names(const Settings& config, const Family& family) {
  Json renamed = config.json();
  const Settings aliases = Settings::parse(family.aliases, "");
  for (const std::string& alias : aliases.keys()) {
    if (config.has(alias)) renamed[*aliases.text(alias)] = config.json().at(alias);
    renamed.erase(alias);
  }
  return {std::move(renamed), config.origin()};
}

Settings with_defaults(const Settings& config, const Settings& defaults) {
  Json merged = defaults.patched(config).json();
  if (!config.has("rope_parameters") && defaults.has("rope_parameters"))
    merged["rope_parameters"] = defaults.json().at("rope_parameters");
  return {std::move(merged), config.origin()};
}

// What `find_family` goes by.
Settings identity_of(const Family& family) {
  Json identity{{"architectures", Json::array({family.architecture})}, {"model_type", family.model_type}};
  if (family.is_multimodal()) identity["text_config"] = {{"model_type", family.text_type}};
  return {std::move(identity), ""};
}

// Adding `rope_scaling` to a newer file, as older model cards advise, loses the base in Transformers and vLLM too.
void warn_of_lost_base(const Settings& config) {
  const Settings replaced = config.child("rope_parameters").value_or(Settings());
  if (!config.is_set("rope_scaling") || !replaced.has("rope_theta")) return;
  if (const double used = read_rope_settings(config).theta; used != replaced.positive("rope_theta")) {
    log::warning("In {}, rope_scaling replaces rope_parameters, so rope_theta is {} and not {}", config.origin(), used,
                 replaced.positive("rope_theta"));
  }
}

void check_rope(const Settings& config, const Family& family, bool by_layer_type) {
  if (has_rope_by_layer_type(config) != by_layer_type) {
    fail("\"rope_parameters\" in {} must {}be divided into full_attention and sliding_attention for {}",
         config.origin(), by_layer_type ? "" : "not ", family.architecture);
  }
  for (const RopeSettings& rope : {read_rope_settings(config), read_sliding_rope_settings(config)}) {
    if (by_layer_type && rope.type == "yarn" && rope.parameters.mentions("truncate") &&
        !rope.parameters.is_set("truncate")) {
      fail("{} turns truncate off, which for {} vLLM obeys and Transformers does not; remove it",
           rope.parameters.origin(), family.architecture);
    }
    if (rope.share == 1 || rope.type == "proportional" || family.turns_part) continue;
    fail(
        "{} sets partial_rotary_factor, which for {} vLLM obeys and Transformers does not; set it to 1 with "
        "--hf-overrides",
        config.origin(), family.architecture);
  }
}

void check_common_settings(const Settings& config, const Family& family) {
  if (!family.is_encoder() && config.mentions("is_causal") && !config.is_set("is_causal"))
    fail("{} turns is_causal off, which is not supported for a decoder; choose another model", config.origin());
  const auto refuse = [&](const char* key) {
    if (config.is_set(key)) fail("{} sets {}, which is not supported; choose another model", config.origin(), key);
  };
  refuse("llama_4_scaling");
  if (!family.reads_per_layer_config) refuse("per_layer_config");
}

}  // namespace

Settings complete_config(const Settings& stored, std::span<const Settings> overrides) {
  Settings outer = stored;
  for (const Settings& patch : overrides) outer = outer.patched(patch);
  const Family& family = find_family(outer);
  const Settings defaults = Settings::parse(family.defaults, "");
  Settings config = under_own_names(with_defaults(text_settings(stored, family), defaults), family);
  for (const Settings& given : overrides) {
    const Settings patch = under_own_names(given.patched(given.child("text_config").value_or(Settings())), family);
    config = apply_overrides(config, patch);
  }
  config = config.patched(identity_of(family)).patched(Settings::parse(family.fixed, ""));
  if (family.derive != nullptr) config = config.patched(family.derive(config));
  check_common_settings(config, family);
  check_rope(config, family, has_rope_by_layer_type(defaults));
  warn_of_lost_base(config);
  return config;
}

}  // namespace outrider
