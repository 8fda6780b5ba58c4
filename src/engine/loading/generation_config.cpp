#include "engine/loading/generation_config.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"

namespace outrider {
namespace {

constexpr std::string_view kKeys[] = {"temperature", "top_p", "top_k", "min_p", "repetition_penalty", "max_new_tokens"};

Settings read_if_present(const std::filesystem::path& folder) {
  const auto path = folder / "generation_config.json";
  return std::filesystem::exists(path) ? Settings::read(path) : Settings();
}

void overlay(const Settings& settings, SamplingParams& params) {
  const auto set = [&](const char* key, float& value) {
    value = static_cast<float>(settings.number(key).value_or(value));
  };
  set("temperature", params.temperature);
  set("top_p", params.top_p);
  set("min_p", params.min_p);
  set("repetition_penalty", params.repetition_penalty);
  params.top_k = settings.integer("top_k").value_or(params.top_k);
  if (settings.has("max_new_tokens")) params.max_tokens = settings.size("max_new_tokens");
}

}  // namespace

GenerationConfig read_generation_config(const std::filesystem::path& folder, const Settings& model_config,
                                        const EngineOptions& options) {
  const std::string& source = options.generation_config;
  const bool elsewhere = source != "auto" && source != "vllm";
  if (elsewhere && !std::filesystem::exists(std::filesystem::path(source) / "generation_config.json")) {
    fail("{} has no generation_config.json; --generation-config takes auto, vllm or a folder with that file", source);
  }
  const Settings file = read_if_present(elsewhere ? std::filesystem::path(source) : folder);
  GenerationConfig config{.eos_ids = (file.has("eos_token_id") ? file : model_config).integers("eos_token_id")};
  config.defaults.max_tokens.reset();
  if (source != "vllm") overlay(file, config.defaults);
  if (!options.override_generation_config.empty()) {
    const Settings overrides = Settings::parse(options.override_generation_config, "--override-generation-config");
    overlay(overrides, config.defaults);
    for (const std::string& key : overrides.keys()) {
      if (std::ranges::find(kKeys, key) == std::end(kKeys))
        log::warning("--override-generation-config has no key \"{}\"", key);
    }
    if (overrides.has("max_new_tokens")) config.max_tokens_cap = config.defaults.max_tokens;
  }
  return config;
}

}  // namespace outrider
