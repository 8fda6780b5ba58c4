#include "engine/pooling/sentence_transformers.h"

#include <fmt/format.h>

#include <limits>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "checkpoint/file_names.h"

namespace outrider {
namespace {

namespace fs = std::filesystem;

Settings read_or_empty(const fs::path& path) { return fs::exists(path) ? Settings::read(path) : Settings(); }

void read_pooling(const Settings& settings, PoolingConfig& config) {
  constexpr std::string_view kOlder = "pooling_mode_";
  std::vector<std::string> modes = settings.texts("pooling_mode");
  for (const std::string& key : settings.keys()) {
    if (!settings.has("pooling_mode") && key.starts_with(kOlder) && settings.is_set(key))
      modes.push_back(key.substr(kOlder.size()));
  }
  const std::string mode = modes.empty() ? "mean" : fmt::format("{}", fmt::join(modes, " and "));
  if (mode == "cls" || mode == "cls_token") {
    config.type = PoolingConfig::Type::kFirst;
  } else if (mode == "mean" || mode == "mean_tokens") {
    config.type = PoolingConfig::Type::kMean;
  } else if (mode == "lasttoken") {
    config.type = PoolingConfig::Type::kLast;
  } else {
    fail("{} pools by {}; only cls, mean and lasttoken are supported", settings.origin(), mode);
  }
  config.info.pools_prompt = settings.flag("include_prompt").value_or(true);
}

PoolerSpec::Dense read_dense(const Settings& settings, const std::string& folder) {
  const std::string activation = settings.text("activation_function").value_or("torch.nn.Tanh");
  const bool has_tanh = activation.ends_with(".Tanh");
  if ((!has_tanh && !activation.ends_with(".Identity")) || settings.is_set("use_residual"))
    fail("{} has use_residual or the activation {}; only Identity and Tanh are supported", settings.origin(),
         activation);
  return {folder, settings.size("out_features"), settings.flag("bias").value_or(true), has_tanh};
}

void read_logit_score(const Settings& settings, PoolingConfig& config) {
  config.subtracts = settings.has("false_token_id");
  if (config.subtracts) config.pooler.tokens.push_back(*settings.integer("false_token_id"));
  config.pooler.tokens.push_back(settings.integer("true_token_id").value_or(kNoToken));
}

void read_prompts(const Settings& settings, PoolingInfo& info) {
  const Settings prompts = settings.child("prompts").value_or(Settings());
  for (const std::string& name : prompts.keys()) info.prompts[name] = prompts.text(name).value_or("");
  info.default_prompt_name = settings.text("default_prompt_name");
  if (info.default_prompt_name && !info.prompts.contains(*info.default_prompt_name))
    fail("{} has no prompt of its default_prompt_name; restore the file", settings.origin());
}

}  // namespace

bool has_modules(const fs::path& folder) { return fs::exists(folder / "modules.json"); }

Modules read_modules(const fs::path& folder, PoolingConfig& config) {
  if (!has_modules(folder)) return {};
  const fs::path list = folder / "modules.json";
  const Json entries = read_json_file(list);
  if (!entries.is_array()) fail("{} must hold a list; restore the file", list.string());
  const Settings general = read_or_empty(folder / "config_sentence_transformers.json");
  Modules modules{.is_cross_encoder = general.text("model_type") == "CrossEncoder",
                  .activation = general.text("activation_fn")};
  config.uses_activation = false;
  for (const Json& entry : entries) {
    const Settings module(entry.is_object() ? entry : Json::object(), list.string());
    const std::string type = module.text("type").value_or("");
    const std::string path = module.text("path").value_or("");
    const auto settings = [&] {
      if (!is_contained_path(path)) fail("{} has a module outside its folder; restore the file", list.string());
      return Settings::read(folder / path / "config.json");
    };
    if (type.ends_with(".Transformer") && path.empty()) continue;
    if (type.ends_with(".Pooling") && !std::exchange(modules.has_pooling, true)) {
      read_pooling(settings(), config);
    } else if (type.ends_with(".Dense") && modules.has_pooling && !config.uses_activation) {
      config.pooler.dense.push_back(read_dense(settings(), path));
    } else if (type.ends_with(".Normalize") && modules.has_pooling) {
      config.uses_activation = true;
    } else if (type.ends_with(".LogitScore") && entries.size() == 2) {
      read_logit_score(settings(), config);
    } else {
      fail(
          "{} has the module \"{}\" where it is not supported; they may be Transformer, Pooling, Dense and Normalize, "
          "in that order, or Transformer and LogitScore",
          list.string(), type);
    }
  }
  config.uses_activation |= !modules.has_pooling;
  read_prompts(general, config.info);
  // Newer releases keep the length in the tokenizer's settings, where a huge number means none.
  const Settings own = read_or_empty(folder / "sentence_bert_config.json");
  const double length = own.has("max_seq_length")
                            ? own.size("max_seq_length")
                            : read_or_empty(folder / "tokenizer_config.json").number("model_max_length").value_or(0);
  if (length >= 1 && length <= std::numeric_limits<int>::max()) config.trained_length = static_cast<int>(length);
  return modules;
}

}  // namespace outrider
