#include "server/adapter_registry.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/settings.h"
#include "server/wire/api_error.h"

namespace outrider::server {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kLongestName = 1024;

[[noreturn]] void already_loaded(const std::string& name) {
  reject("lora_name", "The lora adapter '{}' has already been loaded. Set load_inplace to replace it.", name);
}

}  // namespace

AdapterRegistry::AdapterRegistry(Engine& engine, const ServerOptions& options) : engine_(engine), options_(options) {
  for (const std::string& module : options.lora_modules) add_module(module);
  if (!entries_.empty()) log::info("Registered {} LoRA adapter(s)", entries_.size());
}

void AdapterRegistry::add_module(const std::string& text) {
  const std::size_t equals = text.find('=');
  const bool is_json = text.starts_with('{');
  if (!is_json && equals == std::string::npos)
    fail("--lora-modules takes NAME=PATH or a JSON object, not \"{}\"", text);
  const Settings settings = is_json ? Settings::parse(text, "an entry of --lora-modules") : Settings();
  for (const std::string& key : settings.keys()) {
    constexpr std::string_view kKeys[] = {"name", "path", "base_model_name", "speculative_model", "draft_lora_path"};
    if (std::ranges::find(kKeys, key) == std::end(kKeys))
      fail("an entry of --lora-modules has the unknown key \"{}\"", key);
  }
  const std::string name = is_json ? settings.text("name").value_or("") : text.substr(0, equals);
  const std::string path = is_json ? settings.text("path").value_or("") : text.substr(equals + 1);
  if (!entries_.emplace(name, open(name, path, Field(&settings.json(), ""), false)).second) {
    fail("--lora-modules names \"{}\" twice", name);
  }
}

AdapterRegistry::Entry AdapterRegistry::open(const std::string& name, const std::string& path, const Field& fields,
                                             bool load_now) const {
  const std::vector<std::string>& models = options_.served_model_names;
  if (name.empty() || name.size() > kLongestName)
    reject("lora_name", "An adapter needs a name of 1 to {} bytes.", kLongestName);
  if (path.empty()) reject("lora_path", "The adapter '{}' needs a path.", name);
  if (std::ranges::find(models, name) != models.end())
    reject("lora_name", "'{}' is the base model's name; choose another for the adapter.", name);
  const AdapterSource source{name, path, fields["speculative_model"].value_or<std::string>(""),
                             fields["draft_lora_path"].value_or<std::string>("")};
  std::string parent = fields["base_model_name"].value_or(models.front());
  try {
    return {engine_.open_adapter(source, load_now), std::move(parent)};
  } catch (const Error& error) {
    std::error_code unreadable;
    const bool is_missing = !fs::exists(path, unreadable);
    throw ApiError(is_missing ? 404 : 400, is_missing ? "NotFoundError" : "BadRequestError", "lora_path", error.what());
  }
}

// Empty unless the name leads to an adapter inside the resolver's folder, after following any links.
std::string AdapterRegistry::resolve(const std::string& name) const {
  if (options_.lora_resolver_cache_dir.empty() || name.size() > kLongestName || name.find('\0') != std::string::npos)
    return {};
  const fs::path relative(name);
  if (relative.is_absolute() || relative.lexically_normal() != relative || *relative.begin() == ".." ||
      !relative.has_filename())
    return {};
  std::error_code error;
  const fs::path root = fs::canonical(options_.lora_resolver_cache_dir, error);
  const fs::path folder = error ? fs::path() : fs::canonical(root / relative, error);
  const auto [in_root, in_folder] = std::ranges::mismatch(root, folder);
  const bool inside = !error && in_root == root.end() && in_folder != folder.end();
  return inside && fs::exists(folder / "adapter_config.json", error) ? folder.string() : "";
}

std::shared_ptr<Adapter> AdapterRegistry::find(const std::string& name) {
  Entry known;
  if (const std::scoped_lock lock(mutex_); entries_.contains(name)) known = entries_.at(name);
  if (known.adapter && !(known.follows_its_folder && known.adapter->has_changed_on_disk())) return known.adapter;
  const std::string path = resolve(name);
  if (path.empty()) return known.adapter;
  Entry entry = open(name, path, Field(nullptr, ""), false);
  entry.follows_its_folder = true;
  const std::scoped_lock lock(mutex_);
  // Another request may have got here first.
  if (entries_[name].adapter == known.adapter || !entries_[name].adapter) entries_[name] = std::move(entry);
  return entries_[name].adapter;
}

std::vector<AdapterRegistry::Entry> AdapterRegistry::entries() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Entry> all;
  for (const auto& [name, entry] : entries_) all.push_back(entry);
  return all;
}

void AdapterRegistry::add(const std::string& name, const std::string& path, const Field& fields, bool replace) {
  if (const std::scoped_lock lock(mutex_); !replace && entries_.contains(name)) already_loaded(name);
  Entry entry = open(name, path, fields, true);
  const std::scoped_lock lock(mutex_);
  if (!replace && entries_.contains(name)) already_loaded(name);
  std::swap(entries_[name], entry);
  log::info("Loaded the LoRA adapter {} from {}", name, path);
}

void AdapterRegistry::remove(const std::string& name) {
  decltype(entries_)::node_type removed;  // Its weights are freed after the lock.
  const std::scoped_lock lock(mutex_);
  removed = entries_.extract(name);
  if (!removed)
    throw ApiError(404, "NotFoundError", "lora_name", fmt::format("The lora adapter '{:.256}' cannot be found.", name));
  log::info("Removed the LoRA adapter {}", name);
}

}  // namespace outrider::server
