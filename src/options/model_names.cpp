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

// As in vLLM, a line of more or fewer than two words says nothing.
Json read_redirect_lines(const std::string& text) {
  Json targets = Json::object();
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    std::string name;
    std::string target;
    std::string more;
    if (words >> name >> target && !(words >> more)) targets[name] = target;
  }
  return targets;
}

Json read_redirects(const std::string& path) {
  const std::string text = read_text_file(path);
  const std::size_t start = text.find_first_not_of(" \t\r\n");
  if (start == std::string::npos || (text[start] != '{' && text[start] != '[')) return read_redirect_lines(text);
  Json targets = parse_json(text, path);
  for (const Json& target : targets) {
    if (!targets.is_object() || !target.is_string()) fail("{} must map each name to a folder or a Hub id", path);
  }
  return targets;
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
    const Json targets = read_redirects(*path);
    const std::string target = targets.contains(name) ? targets.at(name).get<std::string>() : "";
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
