#include "options/model_names.h"

#include <filesystem>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/error.h"
#include "base/files.h"
#include "base/host.h"
#include "base/log.h"
#include "base/parse_json.h"
#include "options/vllm_variables.h"

namespace outrider {
namespace {

constexpr const char* kRedirectVariable = "VLLM_MODEL_REDIRECT_PATH";

std::string target_in_json(const std::string& text, const std::string& path, const std::string& name) {
  const Json targets = parse_json(text, path);
  for (const Json& target : targets) {
    if (!targets.is_object() || !target.is_string()) fail("{} must map each name to a folder or a Hub id", path);
  }
  return targets.contains(name) ? targets.at(name).get<std::string>() : "";
}

// Empty if the file has none. vLLM passes over what it cannot read, and then downloads the name itself.
std::string find_target(const std::string& path, const std::string& name) {
  const std::string text = read_text_file(path);
  std::istringstream lines(text);
  std::string target;
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    std::string first;
    words >> first;
    if (first.starts_with('{') || first.starts_with('[')) return target_in_json(text, path, name);
    if (std::string more; !first.empty() && first == name && (!(words >> target) || words >> more))
      fail("{} must have one word after {}; for a path with spaces, make the file a JSON object", path, name);
  }
  return target;
}

bool is_on_disk(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

// Errs towards a path, whose source is checked again when it is opened.
bool is_surely_an_id(const std::string& name) {
  return !name.empty() && name.find_first_of("/.~") != 0 && !is_on_disk(name.substr(0, name.find_first_of("/:")));
}

}  // namespace

std::string redirect_model(const std::string& name) {
  const std::optional<std::string> path = environment(kRedirectVariable);
  if (!path || !is_on_disk(*path)) return name;
  try {
    const std::string target = find_target(*path, name);
    return target.empty() ? name : target;
  } catch (const Error& error) {
    fail("{} cannot be used: {}", kRedirectVariable, error.what());
  }
}

void refuse_id_of_other_hub(const std::string& id) {
  if (read_variable("VLLM_USE_MODELSCOPE") != Json(true)) return;
  fail(
      "VLLM_USE_MODELSCOPE is refused for {}, which is no folder, because Outrider does not download from ModelScope; "
      "fetch it with ModelScope's client and name its folder, or unset the variable to use the Hugging Face Hub",
      id);
}

void check_model_names(const EngineOptions& options, Refusals& refusals) {
  if (const auto path = environment(kRedirectVariable); path && !is_on_disk(*path))
    log::warning("{} names {}, which does not exist, so no model is redirected", kRedirectVariable, *path);
  for (const std::string& name :
       {options.model, options.tokenizer, options.hf_config_path, options.speculation.model}) {
    refusals.attempt([&] {
      if (const std::string source = redirect_model(name); is_surely_an_id(source)) refuse_id_of_other_hub(source);
    });
  }
}

}  // namespace outrider
