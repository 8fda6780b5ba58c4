#include "options/environment.h"

#include <fmt/format.h>
#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/host.h"
#include "options/split.h"
#include "options/vllm_variables.h"

namespace outrider {
namespace {

constexpr std::string_view kVllmPrefix = "VLLM_";
// Nobody asked for these. Kubernetes sets some for each service whose name begins with vllm, and vLLM's images others.
constexpr std::string_view kAutomaticVariables =
    "PORT PORT_* *_PORT *_PORT_* *SERVICE_HOST USAGE_SOURCE BUILD_* IMAGE_TAG";

bool matches_any(const std::vector<std::string_view>& patterns, const std::string& name) {
  return std::ranges::any_of(patterns, [&](std::string_view pattern) {
    return fnmatch(fmt::format("{}{}", kVllmPrefix, pattern).c_str(), name.c_str(), 0) == 0;
  });
}

template <typename Variable>
const Variable* find_variable(const std::vector<Variable>& variables, const std::string& name) {
  const auto found = std::ranges::find_if(variables, [&](const Variable& variable) { return name == variable.name; });
  return found == variables.end() ? nullptr : &*found;
}

std::set<std::string> names_of_set_variables() {
  std::set<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string name(text.substr(0, text.find('=')));
    if (name.starts_with(kVllmPrefix) && environment(name.c_str())) names.insert(name);
  }
  return names;
}

// Those that are no option's own variable, and that nothing reads later.
void honour_variable(const std::string& name, const Json& value, EngineOptions& engine) {
  if (name == "VLLM_TARGET_DEVICE" && value == "cpu") engine.device = "cpu";
  if (name == "VLLM_CPU_KVCACHE_SPACE" && value > 0)
    engine.kv_cache_memory_bytes = static_cast<std::int64_t>(value.get<double>() * (1 << 30));
}

void check_neutral(const RefusedVariable& variable) {
  if (variable.neutral.holds(variable.name, *environment(variable.name))) return;
  const std::string& neutral = variable.neutral.description;
  fail("{} is refused, because Outrider does not support {}; unset it{}", variable.name, variable.lacking,
       neutral.empty() ? "" : " or set it to " + neutral);
}

// Even an empty list of plugins turns off those that it does not name.
bool is_resolver_allowed() {
  const char* plugins = std::getenv("VLLM_PLUGINS");
  return plugins == nullptr || std::ranges::count(split_at(plugins, ','), "lora_filesystem_resolver") > 0;
}

}  // namespace

void apply_vllm_variables(Configuration& config, Refusals& refusals) {
  for (const std::string& name : names_of_set_variables()) {
    if (find_variable(honoured_variables(), name) != nullptr) {
      refusals.attempt([&] { honour_variable(name, *read_variable(name.c_str()), config.engine); });
    } else if (const RefusedVariable* refused = find_variable(refused_variables(), name)) {
      refusals.attempt([&] { check_neutral(*refused); });
    } else if (!matches_any(split_at(kAutomaticVariables, ' '), name)) {
      config.ignored.push_back(matches_any(ignored_variables(), name) ? name : name + " (unknown)");
    }
  }
  if (!config.server.lora_resolver_cache_dir.empty() && !is_resolver_allowed()) {
    config.server.lora_resolver_cache_dir.clear();
    config.ignored.emplace_back("VLLM_LORA_RESOLVER_CACHE_DIR (VLLM_PLUGINS lacks lora_filesystem_resolver)");
  }
}

}  // namespace outrider
