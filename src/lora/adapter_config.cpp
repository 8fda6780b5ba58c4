#include "lora/adapter_config.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include "base/error.h"
#include "base/lower_case.h"

namespace outrider {
namespace {

// As in PEFT, a key is a regular expression for the whole name, or for its end from a dot on.
bool key_matches(const std::string& key, const std::string& module, const Settings& patterns) {
  const std::string pattern = "(.*\\.)?(" + key + ")$";
  int error = 0;
  PCRE2_SIZE offset = 0;
  const std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(), PCRE2_ANCHORED, &error, &offset,
                    nullptr),
      pcre2_code_free);
  if (!code) fail("the key \"{}\" in {} is not a regular expression", key, patterns.origin());
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create_from_pattern(code.get(), nullptr), pcre2_match_data_free);
  return pcre2_match(code.get(), reinterpret_cast<PCRE2_SPTR>(module.data()), module.size(), 0, 0, match.get(),
                     nullptr) > 0;
}

}  // namespace

AdapterConfig::AdapterConfig(Settings settings) : settings_(std::move(settings)) {
  if (const std::string type = settings_.text("peft_type").value_or("LORA"); type != "LORA") {
    fail("{} is of the PEFT type {}; only LORA adapters are supported", settings_.origin(), type);
  }
  for (const char* variant : {"alora_invocation_tokens", "layer_replication", "use_qalora", "use_bdlora",
                              "arrow_config", "kasa_config", "monteclora_config"}) {
    if (settings_.is_set(variant))
      fail("{} sets {}, a variant of LoRA that is not supported", settings_.origin(), variant);
  }
  const std::string init =
      lower_case(settings_.is_text("init_lora_weights") ? *settings_.text("init_lora_weights") : "true");
  constexpr std::string_view kHarmless[] = {"true", "false", "gaussian", "eva", "orthogonal", "mica", "nora"};
  if (std::ranges::find(kHarmless, init) == std::end(kHarmless)) {
    fail(
        "{} was trained from \"{}\", which alters the base weights; convert it to a plain LoRA with PEFT's "
        "path_initial_model_for_weight_conversion",
        settings_.origin(), init);
  }
}

bool AdapterConfig::surely_targets(const std::string& module) const {
  if (settings_.is_text("target_modules") || settings_.has("layers_to_transform") ||
      settings_.is_set("exclude_modules"))
    return false;
  const auto is_saved_whole = [&](const std::string& parent) { return module.find(parent) != std::string::npos; };
  return std::ranges::none_of(settings_.texts("modules_to_save"), is_saved_whole) &&
         std::ranges::any_of(settings_.texts("target_modules"),
                             [&](const std::string& end) { return ("." + module).ends_with("." + end); });
}

bool AdapterConfig::targets_parameter(const std::string& parameter) const {
  return std::ranges::any_of(settings_.texts("target_parameters"),
                             [&](const std::string& end) { return ("." + parameter).ends_with("." + end); });
}

double AdapterConfig::patterned(const char* patterns, const std::string& module, double fallback) const {
  const Settings entries = settings_.child(patterns).value_or(Settings());
  for (const std::string& key : entries.keys()) {
    if (key_matches(key, module, entries)) return entries.number(key).value_or(fallback);
  }
  return fallback;
}

int AdapterConfig::rank(const std::string& module) const {
  return static_cast<int>(std::clamp(patterned("rank_pattern", module, settings_.size("r", 8)), 1.0, 1e6));
}

float AdapterConfig::scale(const std::string& module) const {
  const double alpha = patterned("alpha_pattern", module, settings_.number("lora_alpha").value_or(8));
  return static_cast<float>(alpha /
                            (settings_.flag("use_rslora").value_or(false) ? std::sqrt(rank(module)) : rank(module)));
}

bool AdapterConfig::unties(const std::string& module) const {
  return !settings_.flag("ensure_weight_tying").value_or(false) &&
         std::ranges::any_of(settings_.texts("modules_to_save"),
                             [&](const std::string& end) { return module.ends_with(end); });
}

std::vector<int> AdapterConfig::trainable_tokens(const std::string& module) const {
  constexpr const char* kKey = "trainable_token_indices";
  if (!settings_.is_object(kKey)) return settings_.integers(kKey);
  const Settings by_module = *settings_.child(kKey);
  const std::vector<std::string> ends = by_module.keys();
  const auto own = std::ranges::find_if(ends, [&](const std::string& end) { return module.ends_with(end); });
  // A tied head is saved with the tokens that were named for its table.
  return ends.empty() ? std::vector<int>() : by_module.integers(own != ends.end() ? *own : ends.front());
}

}  // namespace outrider
