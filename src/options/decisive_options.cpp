#include "options/decisive_options.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <filesystem>

namespace outrider {
namespace {

// What is listed here cannot change an answer, so a new option counts until it is known not to.
constexpr auto kIndifferentGroups = std::to_array<std::string_view>(
    {"Threads and memory", "Scheduling", "LoRA", "Images", "Server", "Network", "Logging"});
constexpr auto kDecisiveAmongThose = std::to_array<std::string_view>(
    {"tensor-parallel-size", "enable-expert-parallel", "cpu-offload-gb", "cpu-expert-layers", "lora-target-modules",
     "language-model-only", "mm-processor-kwargs"});
constexpr auto kIndifferentOptions = std::to_array<std::string_view>({"model",
                                                                      "revision",
                                                                      "tokenizer",
                                                                      "tokenizer-revision",
                                                                      "hf-config-path",
                                                                      "download-dir",
                                                                      "hf-token",
                                                                      "packed-cache-dir",
                                                                      "packed-cache-size",
                                                                      "max-model-len",
                                                                      "max-logprobs",
                                                                      "speculative-config.model",
                                                                      "speculative-config.revision",
                                                                      "enable-tokenizer-info-endpoint",
                                                                      "dev-mode",
                                                                      "enable-scale-out",
                                                                      "return-sampling-mask",
                                                                      "enable-return-routed-experts",
                                                                      "trust-request-chat-template",
                                                                      "enable-prompt-tokens-details",
                                                                      "enable-per-request-metrics",
                                                                      "enable-force-include-usage",
                                                                      "enable-request-id-headers",
                                                                      "fingerprint-mode",
                                                                      "fingerprint-value"});

bool is_decisive(const OptionGroup& group, const Option& option) {
  if (std::ranges::count(kIndifferentGroups, group.title) > 0)
    return std::ranges::count(kDecisiveAmongThose, option.name) > 0;
  return std::ranges::count(kIndifferentOptions, option.name) == 0;
}

struct FieldSpeller {
  std::string operator()(std::monostate /*none*/) const { return ""; }
  std::string operator()(std::vector<std::string>* list) const { return fmt::format("{}", fmt::join(*list, "\n")); }
  std::string operator()(auto* value) const { return fmt::format("{}", *value); }

  template <typename T>
  std::string operator()(std::optional<T>* value) const {
    return *value ? (*this)(&**value) : "None";
  }
};

std::map<std::string, std::string> spell_decisive(Configuration config) {
  std::map<std::string, std::string> values;
  for (const OptionGroup& group : option_table(config)) {
    for (const Option& option : group.options) {
      if (is_decisive(group, option)) values.emplace(option.name, std::visit(FieldSpeller(), option.field));
    }
  }
  return values;
}

}  // namespace

std::map<std::string, std::string> decisive_options(Configuration config) {
  const EngineOptions usual;
  EngineOptions& engine = config.engine;
  if (engine.speculation.acceptance_method == usual.speculation.acceptance_method) engine.speculation = {};
  if (engine.load_format != "dummy") engine.load_format = usual.load_format;
  if (engine.generation_config != "vllm") engine.generation_config = usual.generation_config;
  if (std::error_code ignored; std::filesystem::is_regular_file(engine.chat_template.value_or(""), ignored))
    engine.chat_template.reset();

  std::map<std::string, std::string> values = spell_decisive(std::move(config));
  for (const auto& [name, value] : spell_decisive({})) {
    if (values.at(name) == value) values.erase(name);
  }
  return values;
}

}  // namespace outrider
