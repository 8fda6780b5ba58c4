#include "engine/served_config.h"

#include "base/error.h"
#include "base/host.h"
#include "models/config.h"
#include "models/families.h"

namespace outrider {
namespace {

Settings apply_overrides(Settings config, const EngineOptions& options) {
  if (!options.hf_overrides.empty()) {
    const Settings overrides = Settings::parse(options.hf_overrides, "--hf-overrides");
    // The older spelling wins where there are both, so an override in the newer one takes it away.
    if (const auto rope = overrides.child("rope_parameters")) {
      config = config.patched(Settings::parse(
          rope->has("rope_theta") ? R"({"rope_scaling": null, "rope_theta": null})" : R"({"rope_scaling": null})", ""));
    }
    config = config.patched(overrides).patched(overrides.child("text_config").value_or(Settings()));
  }
  if (!options.rope_scaling.empty()) {
    Settings::parse(options.rope_scaling, "--rope-scaling");
    config = config.patched(Settings::parse("{\"rope_scaling\": " + options.rope_scaling + "}", "--rope-scaling"));
  }
  if (options.rope_theta) {
    config =
        config.patched(Settings::parse(fmt::format("{{\"rope_theta\": {}}}", *options.rope_theta), "--rope-theta"));
  }
  return config;
}

// `reason` says where the limit comes from, and how to lift it.
int choose_length(const EngineOptions& options, int limit, std::string_view reason) {
  if (!options.max_model_len || *options.max_model_len == EngineOptions::kFitToCache) return limit;
  if (*options.max_model_len > limit && !environment_flag("VLLM_ALLOW_LONG_MAX_MODEL_LEN")) {
    fail("--max-model-len {} is more than the {} tokens {}, or set VLLM_ALLOW_LONG_MAX_MODEL_LEN=1",
         *options.max_model_len, limit, reason);
  }
  return *options.max_model_len;
}

}  // namespace

ServedConfig read_served_config(const std::filesystem::path& folder, const EngineOptions& options) {
  Settings config = complete_config(apply_overrides(complete_config(read_model_config(folder)), options));
  int limit = context_limit(config);
  std::string_view reason = "that the model was made for; lower it, extend the context with --rope-scaling";
  if (const int window = options.disable_sliding_window ? attention_window(config) : 0; window > 0) {
    config = config.patched(Settings::parse(R"({"sliding_window": null})", "--disable-sliding-window"));
    if (window < limit) {
      limit = window;
      reason = "of the model's sliding window; lower it, remove --disable-sliding-window";
    }
  }
  return {config, choose_length(options, limit, reason)};
}

}  // namespace outrider
