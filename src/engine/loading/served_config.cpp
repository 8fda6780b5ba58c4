#include "engine/loading/served_config.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

#include "base/error.h"
#include "base/host.h"
#include "models/complete_config.h"
#include "models/config.h"
#include "models/windows.h"

namespace outrider {
namespace {

// In the order in which they apply.
std::vector<Settings> read_overrides(const EngineOptions& options) {
  std::vector<Settings> overrides;
  if (!options.hf_overrides.empty()) overrides.push_back(Settings::parse(options.hf_overrides, "--hf-overrides"));
  if (!options.rope_scaling.empty()) {
    const Settings scaling = Settings::parse(options.rope_scaling, "--rope-scaling");
    overrides.emplace_back(Json{{"rope_scaling", scaling.json()}}, scaling.origin());
  }
  if (options.rope_theta) overrides.emplace_back(Json{{"rope_theta", *options.rope_theta}}, "--rope-theta");
  return overrides;
}

// `reason` says where the limit comes from, and how to lift it.
int choose_length(const EngineOptions& options, int usual, int limit, std::string_view reason) {
  if (!options.max_model_len || *options.max_model_len == EngineOptions::kFitToCache) return std::min(usual, limit);
  if (*options.max_model_len > limit && !environment_flag("VLLM_ALLOW_LONG_MAX_MODEL_LEN")) {
    fail("--max-model-len {} is more than the {} tokens {}, or set VLLM_ALLOW_LONG_MAX_MODEL_LEN=1",
         *options.max_model_len, limit, reason);
  }
  return *options.max_model_len;
}

}  // namespace

ServedConfig read_served_config(const std::filesystem::path& folder, const EngineOptions& options) {
  const Settings stored = read_model_config(folder);
  std::vector<Settings> overrides = read_overrides(options);
  const Settings named = overrides.empty() ? stored : stored.patched(overrides.front());
  if (Settings family = family_of_headless(named); family.has("architectures")) overrides.push_back(std::move(family));
  Settings config = complete_config(stored, overrides);
  std::optional<PoolingConfig> pooling =
      read_pooling_config(folder, config, named.texts("architectures"), options.pooling);
  int limit = context_limit(config);
  std::string_view reason = "that the model was made for; lower it, extend the context with --rope-scaling";
  if (const int window = options.disable_sliding_window ? attention_window(config) : 0; window > 0) {
    config = config.patched(Settings::parse(R"({"sliding_window": null})", "--disable-sliding-window"));
    if (window < limit) {
      limit = window;
      reason = "of the model's sliding window; lower it, remove --disable-sliding-window";
    }
  }
  const int usual = std::min(default_context(config), pooling ? pooling->trained_length.value_or(limit) : limit);
  return {config, choose_length(options, usual, limit, reason), std::move(pooling)};
}

}  // namespace outrider
