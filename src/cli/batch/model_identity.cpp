#include "cli/batch/model_identity.h"

#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "checkpoint/file_names.h"
#include "cli/batch/fingerprint.h"
#include "cli/batch/fingerprint_v1.h"
#include "engine/loading/model_files.h"
#include "options/decisive_options.h"

namespace outrider::cli::batch {
namespace {

namespace fs = std::filesystem;

void add_files(const std::string& prefix, const NamedFiles& files, NamedFiles& all) {
  for (const auto& [name, path] : files) all.emplace(prefix + "/" + name, path);
}

NamedFiles all_files(const ModelFiles& model) {
  NamedFiles all;
  for (const auto& [flag, files] : model.by_flag) add_files(flag, files, all);
  return all;
}

// One that is malformed has no name or path, and the server refuses it.
Settings read_module(const std::string& text) {
  const std::string origin = "an entry of --lora-modules";
  if (text.starts_with('{')) return Settings::parse(text, origin);
  const std::size_t equals = text.find('=');
  if (equals == std::string::npos) return {};
  return {Json{{"name", text.substr(0, equals)}, {"path", text.substr(equals + 1)}}, origin};
}

}  // namespace

void ModelIdentity::Hashed::confirm(const NamedFiles& files, const std::string& what) {
  if (stamp_files(files) == stamp) return;
  const Hashed now = of(files);
  if (now.print != print)
    fail("the files of {} changed during the run; run it again when nothing is writing to them", what);
  stamp = now.stamp;
}

ModelIdentity::ModelIdentity(Configuration config) : config_(std::move(config)), v1_(fingerprint_model_v1(config_)) {
  std::optional<std::string>& source = config_.engine.chat_template;
  if (std::error_code ignored; source && fs::is_other(*source, ignored)) source = read_text_file(*source);
  for (const std::string& text : config_.server.lora_modules) {
    const Settings module = read_module(text);
    if (module.has("name") && module.has("path")) modules_.emplace(*module.text("name"), module);
  }
}

std::uint64_t ModelIdentity::fingerprint(const std::string& name) {
  if (!model_) {
    const ModelFiles files = fetch_model_files(config_.engine);
    model_ = Hashed::of(all_files(files));
    options_print_ = files.rope_length;
    for (const auto& [option, value] : decisive_options(config_))
      options_print_ = batch::fingerprint(value, batch::fingerprint(option, options_print_));
  }
  if (!adapters_.contains(name)) adapters_.emplace(name, Hashed::of(adapter_files(name)));
  return batch::fingerprint(fmt::format("{} {}", model_->print, adapters_.at(name).print), options_print_);
}

void ModelIdentity::confirm_all() {
  if (model_) model_->confirm(all_files(fetch_model_files(config_.engine)), "the model");
  for (auto& [name, hashed] : adapters_) hashed.confirm(adapter_files(name), "the adapter " + name);
}

void ModelIdentity::confirm_resolved(const std::string& name) {
  if (!modules_.contains(name)) adapters_.at(name).confirm(adapter_files(name), "the adapter " + name);
}

NamedFiles ModelIdentity::adapter_files(const std::string& name) const {
  const EngineOptions& engine = config_.engine;
  if (const auto module = modules_.find(name); module != modules_.end()) {
    NamedFiles files;
    const auto add = [&](const char* key, WeightRole role) {
      const SourceOptions options{.download_dir = engine.download_dir, .token = engine.hf_token};
      if (const std::string path = module->second.text(key).value_or(""); !path.empty())
        add_files(key, fetch_checkpoint_files(path, options, role), files);
    };
    add("path", WeightRole::kAdapter);
    if (engine.speculation.acceptance_method == SpeculationOptions().acceptance_method) return files;
    add("speculative_model", WeightRole::kModel);
    add("draft_lora_path", WeightRole::kAdapter);
    return files;
  }
  const fs::path root = config_.server.lora_resolver_cache_dir;
  std::error_code ignored;
  if (root.empty() || !is_contained_path(name) || !fs::exists(root / name / "adapter_config.json", ignored)) return {};
  NamedFiles files;
  add_files("path", checkpoint_files(root / name, WeightRole::kAdapter), files);
  // Such an adapter fails only its own requests.
  std::erase_if(files, [](const auto& file) { return access(file.second.c_str(), R_OK) != 0; });
  return files;
}

}  // namespace outrider::cli::batch
