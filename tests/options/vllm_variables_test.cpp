// Walks every variable of vLLM, as listed in vllm_variables.txt.
#include "options/vllm_variables.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "base/temporary_folder.h"
#include "options/model_names.h"
#include "outrider/error.h"
#include "outrider/option_table.h"

namespace outrider {
namespace {

using testing::HasSubstr;
using Settings = std::vector<std::pair<std::string, std::string>>;

struct ListedVariable {
  std::string treatment;
  std::string name;
  std::string typical;
  std::string initial;
};

std::vector<ListedVariable> read_variables() {
  std::vector<ListedVariable> variables;
  std::ifstream file(VLLM_VARIABLES);
  for (std::string line; std::getline(file, line);) {
    if (line.empty() || line.starts_with('#')) continue;
    ListedVariable& variable = variables.emplace_back();
    std::istringstream(line) >> variable.treatment >> variable.name >> variable.typical >> variable.initial;
  }
  return variables;
}

class ScopedVariables {
 public:
  explicit ScopedVariables(Settings settings) : settings_(std::move(settings)) {
    for (const auto& [name, value] : settings_) setenv(name.c_str(), value.c_str(), 1);
  }
  ~ScopedVariables() {
    for (const auto& [name, value] : settings_) unsetenv(name.c_str());
  }

 private:
  Settings settings_;
};

Configuration parse_under(const Settings& settings, const std::vector<std::string>& words = {}) {
  const ScopedVariables variables(settings);
  return parse_flags(words);
}

// Empty if there is none.
std::string error_under(const Settings& settings, const std::vector<std::string>& words = {}) {
  try {
    parse_under(settings, words);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

TEST(VllmVariables, EachIsHonouredIgnoredOrRefusedByName) {
  const std::vector<ListedVariable> variables = read_variables();
  ASSERT_GT(variables.size(), 400U);
  std::size_t honoured = 0;
  for (const auto& [treatment, name, typical, initial] : variables) {
    const std::string error = error_under({{name, typical}});
    if (treatment == "refused") {
      EXPECT_THAT(error, testing::StartsWith(name + " is refused"));
      continue;
    }
    ASSERT_EQ(error, "");
    const std::vector<std::string> named = parse_under({{name, typical}}).ignored;
    const bool is_honoured = std::ranges::count(honoured_variables(), name, &HonouredVariable::name) > 0;
    EXPECT_EQ(is_honoured, treatment == "honoured") << name;
    honoured += is_honoured ? 1 : 0;
    const bool is_automatic = name.ends_with("_PORT") || name.starts_with("VLLM_BUILD_") ||
                              name == "VLLM_USAGE_SOURCE" || name == "VLLM_IMAGE_TAG";
    EXPECT_EQ(named, is_honoured || is_automatic ? std::vector<std::string>() : std::vector{name}) << name;
  }
  EXPECT_EQ(honoured, honoured_variables().size());
}

TEST(VllmVariables, EveryDefaultPassesAndSoDoesAnEmptyValue) {
  Settings defaults;
  Settings empty;
  for (const ListedVariable& variable : read_variables()) {
    if (variable.initial != "-") defaults.emplace_back(variable.name, variable.initial);
    empty.emplace_back(variable.name, "");
  }
  EXPECT_EQ(error_under(defaults, {"acme/model"}), "");
  EXPECT_EQ(error_under(empty, {"acme/model"}), "");
}

TEST(VllmVariables, ThoseOfKubernetesPassInSilenceAndUnknownOnesAreNamed) {
  const Configuration config = parse_under({{"VLLM_PORT", "tcp://10.0.0.1:8000"},
                                            {"VLLM_PORT_8000_TCP_ADDR", "10.0.0.1"},
                                            {"VLLM_SERVICE_HOST", "10.0.0.1"},
                                            {"VLLM_ROUTER_SERVICE_PORT_HTTP", "80"},
                                            {"VLLM_API_PORT", "tcp://10.0.0.2:80"},
                                            {"VLLM_USAGE_SOURCE", "production-docker-image"},
                                            {"VLLM_NOVELTY", "1"}});
  EXPECT_THAT(config.ignored, testing::ElementsAre("VLLM_NOVELTY (unknown)"));
  EXPECT_EQ(config.server.port, 8000);
}

TEST(VllmVariables, ValuesMeanWhatTheyDoToVllm) {
  for (const auto& [text, is_on] : {std::pair(" TRUE\r", true), {"1", true}, {"yes", false}, {"2", false}}) {
    EXPECT_EQ(parse_under({{"VLLM_ALLOW_RUNTIME_LORA_UPDATING", text}}).server.allow_runtime_lora_updating, is_on);
    EXPECT_EQ(error_under({{"VLLM_USE_MODELSCOPE", text}}, {"acme/model"}).empty(), !is_on) << text;
  }
  for (const auto& [text, is_on] : {std::pair("2", true), {" +1 ", true}, {"00", false}}) {
    EXPECT_EQ(parse_under({{"VLLM_SERVER_DEV_MODE", text}}).server.dev_mode, is_on) << text;
  }
  EXPECT_EQ(parse_under({{"VLLM_LOGGING_LEVEL", "WARN"}}).log_level, "warning");
  EXPECT_EQ(parse_under({{"VLLM_CPU_KVCACHE_SPACE", " 1_0 "}}).engine.kv_cache_memory_bytes, 10LL << 30);
  EXPECT_EQ(parse_under({{"VLLM_TARGET_DEVICE", "CPU"}}).engine.device, "cpu");
  EXPECT_EQ(parse_under({{"VLLM_TARGET_DEVICE", "cpu"}}, {"--device", "cuda"}).engine.device, "cuda");
}

TEST(VllmVariables, ALimitPassesOnlyAsFarAsRequestsMayGo) {
  EXPECT_EQ(error_under({{"VLLM_MAX_STOP_STRINGS", "16"}, {"VLLM_MAX_TOKENIZE_TOKENS", "-1"}}), "");
  for (const char* text : {"3", "1025", "many"})
    EXPECT_THAT(error_under({{"VLLM_MAX_STOP_STRINGS", text}}), HasSubstr("between 4 and 1024"));
}

TEST(VllmVariables, TheListOfPluginsGovernsTheResolver) {
  const auto folder_with = [](const char* plugins, const std::vector<std::string>& words = {}) {
    return parse_under({{"VLLM_LORA_RESOLVER_CACHE_DIR", "/a"}, {"VLLM_PLUGINS", plugins}}, words)
        .server.lora_resolver_cache_dir;
  };
  EXPECT_EQ(folder_with("lora_filesystem_resolver"), "/a");
  EXPECT_EQ(folder_with(""), "");
  EXPECT_EQ(folder_with("", {"--lora-resolver-cache-dir", "/b"}), "/b");
  EXPECT_THAT(error_under({{"VLLM_PLUGINS", "lora_filesystem_resolver,mine"}}), HasSubstr("VLLM_PLUGINS is refused"));
}

TEST(VllmVariables, NamesAreRedirectedByEitherKindOfFile) {
  const TemporaryFolder folder;
  const std::string path = folder.path() / "redirects";
  const ScopedVariables variables({{"VLLM_MODEL_REDIRECT_PATH", path}});
  EXPECT_EQ(redirect_model("a/b"), "a/b");
  for (const char* text :
       {R"({"a/b": "/models/b", "e/f": ""})", "a/b /old\r\n\n# c/d /c\ng/h two words\n a/b\t/models/b\r\n"}) {
    std::ofstream(path) << text;
    EXPECT_EQ(redirect_model("a/b"), "/models/b");
    for (const char* other : {"c/d", "e/f"}) EXPECT_EQ(redirect_model(other), other);
    EXPECT_EQ(error_under({{"VLLM_USE_MODELSCOPE", "1"}}, {"a/b"}), "");
  }
  for (const char* text :
       {R"({"a/b": "/models/b",})", R"({"a/b": 1})", R"(["a/b"])", "# Ours\n{\"a/b\": \"/b\"}", "a/b /my models/b"}) {
    std::ofstream(path) << text;
    EXPECT_THAT(error_under({}, {"a/b"}), HasSubstr("VLLM_MODEL_REDIRECT_PATH cannot be used"));
  }
}

}  // namespace
}  // namespace outrider
