#include <fmt/chrono.h>

#include <algorithm>
#include <chrono>

#include "base/error.h"
#include "base/host.h"
#include "checkpoint/hub/inventory.h"
#include "checkpoint/hub/settings.h"
#include "cli/commands.h"
#include "cli/model_flags.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "engine/loading/model_files.h"
#include "options/command_flags.h"

// `outrider pull`, `list` and `rm`.
namespace outrider::cli {
namespace {

std::filesystem::path read_cache_folder(CommandFlags& flags) {
  const auto folder = flags.optional_text({"download-dir"}, "Where models are, instead of the Hugging Face cache");
  // From a script's unset variable, it must not lead `rm` to the usual cache.
  if (folder && folder->empty()) throw UsageError("--download-dir is empty");
  return read_hub_settings({.download_dir = folder.value_or("")}).cache;
}

std::string describe_day(std::filesystem::file_time_type time) {
  if (time == std::filesystem::file_time_type::min()) return "";
  const auto seconds = std::chrono::floor<std::chrono::seconds>(std::chrono::file_clock::to_sys(time));
  return fmt::format("{:%F}", fmt::localtime(std::chrono::system_clock::to_time_t(seconds)));
}

}  // namespace

void pull(std::span<const std::string> arguments) {
  if (CommandFlags(arguments).show_help(
          "pull MODEL [OPTIONS]\n\nDownloads the files of MODEL that `outrider serve` would, and takes its options,\n"
          "such as --revision and --download-dir. A download that was cut off goes on."))
    return;
  const Configuration config = read_model_flags(arguments, {});
  if (config.engine.model.empty()) throw UsageError("no model was given; name it, as in `outrider pull OWNER/NAME`");
  exit_on_signals();
  fetch_model_files(config.engine);
  print_note(fmt::format("{} is ready", config.engine.model));
}

void list(std::span<const std::string> arguments) {
  CommandFlags flags(arguments);
  const std::filesystem::path cache = read_cache_folder(flags);
  const bool names_only = flags.is_set("names", "Show only the names");
  if (flags.show_help("list [OPTIONS]\n\nLists the models in the Hugging Face cache.")) return;
  check_usage(flags.refusals_with_rest());
  const std::vector<CachedModel> models = cached_models(cache);
  if (names_only) {
    for (const CachedModel& model : models) fmt::print("{}\n", model.repository);
    return;
  }
  if (models.empty()) return print_note(fmt::format("{} has no model; `outrider pull` gets one", cache.string()));
  std::size_t width = std::string_view("MODEL").size();
  for (const CachedModel& model : models) width = std::max(width, model.repository.size());
  const auto row = [&](std::string_view name, std::string_view size, std::string_view day) {
    fmt::print("{:<{}}  {:>10}  {}\n", name, width, size, day);
  };
  row("MODEL", "SIZE", "MODIFIED");
  for (const CachedModel& model : models)
    row(model.repository, describe_bytes(model.bytes), describe_day(model.modified));
}

void rm(std::span<const std::string> arguments) {
  CommandFlags flags(arguments);
  const std::filesystem::path cache = read_cache_folder(flags);
  if (flags.show_help(
          "rm MODEL... [OPTIONS]\n\nDeletes models, with all their revisions, from the Hugging Face cache."))
    return;
  const std::vector<CachedModel> models = cached_models(cache);
  const std::vector<std::string>& names = flags.rest();
  Refusals refusals = flags.refusals();
  if (names.empty()) refusals.add("no model was given; `outrider list` shows them");
  for (const std::string& name : names) {
    if (std::ranges::find(models, name, &CachedModel::repository) == models.end())
      refusals.add(fmt::format("'{}' is not a model in {}; `outrider list` shows those", name, cache.string()));
  }
  check_usage(refusals);
  for (const CachedModel& model : models) {
    if (std::ranges::find(names, model.repository) == names.end()) continue;
    remove_cached_model(model);
    print_note(fmt::format("Removed {} ({})", model.repository, describe_bytes(model.bytes - model.shared_bytes)));
    if (model.shared_bytes > 0)
      print_note(fmt::format("{} more is in the store that models share; `hf cache prune` frees what none uses",
                             describe_bytes(model.shared_bytes)));
  }
}

}  // namespace outrider::cli
