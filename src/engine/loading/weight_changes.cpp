#include "engine/loading/weight_changes.h"

#include "base/error.h"
#include "base/host.h"
#include "base/log.h"
#include "checkpoint/checkpoint_files.h"
#include "checkpoint/file_names.h"

namespace outrider {
namespace {

std::unique_lock<std::shared_mutex> clear_adapters(const LoadedModel& loaded) {
  return loaded.adapters ? loaded.adapters->clear() : std::unique_lock<std::shared_mutex>();
}

void renew_speculator(LoadedModel& loaded) {
  if (loaded.speculator)
    loaded.speculator =
        std::make_unique<Speculator>(loaded.served_options.speculation, loaded.worker().draft().proposer);
}

// Files that are open outlive their names, but not their contents.
void require_same_files(const LoadedModel& loaded, const ModelSpec& spec) {
  if (const std::uint64_t stamp = stamp_weights(spec); stamp != 0 && stamp != loaded.weights_stamp)
    fail("the served weights in {} have been overwritten; update the weights first", spec.path);
}

template <typename Work>
void or_give_up(const Work& work) {
  try {
    work();
  } catch (const std::exception& error) {
    throw DeviceLost(fmt::format("the model cannot be loaded again: {}", error.what()));
  }
}

void restore(LoadedModel& loaded) {
  loaded.is_asleep = true;
  loaded.executor->restore();
  renew_speculator(loaded);
}

void reload(LoadedModel& loaded) {
  loaded.executor->reload(loaded.limits, loaded.pool_blocks());
  loaded.is_asleep = false;
}

// The speculator holds the draft's weights.
void unload(LoadedModel& loaded) {
  if (loaded.speculator) loaded.speculator = std::make_unique<Speculator>(loaded.served_options.speculation, nullptr);
  loaded.is_asleep = true;
  or_give_up([&] { loaded.executor->unload(); });
}

}  // namespace

std::uint64_t stamp_weights(const ModelSpec& spec) {
  if (!spec.has_weights) return 0;
  NamedFiles files = checkpoint_files(spec.path, WeightRole::kModel, spec.format);
  std::erase_if(files, [](const auto& file) { return !looks_like_weights(file.second.native()); });
  return files.empty() ? 0 : stamp_files(files);
}

NewWeights plan_weight_update(const LoadedModel& loaded, const std::string& folder) {
  if (std::error_code ignored; !std::filesystem::is_directory(folder, ignored)) fail("{:.256} is not a folder", folder);
  Worker& worker = loaded.worker();
  NewWeights update{worker.spec(), worker.draft_spec()};
  update.model.name = folder;
  update.model.path = std::filesystem::absolute(folder);
  update.model.has_weights = true;
  update.model.format = WeightFormat::kAuto;
  // Trainers save a model without its own draft head.
  if (loaded.served_options.speculation.method.empty() && update.draft && update.draft->path.empty()) {
    try {
      worker.check(update.model, update.draft);
    } catch (const Error& error) {
      log::warning("The model's own draft head is left out: {}", error.what());
      update.draft.reset();
    }
  }
  if (const std::int64_t bytes = worker.check(update.model, update.draft); bytes > loaded.info.weight_bytes) {
    fail("the weights in {} take {}, where the served ones take {}; start a server for them", folder,
         describe_bytes(bytes), describe_bytes(loaded.info.weight_bytes));
  }
  return update;
}

// The old weights go first, as a device may have no room for both.
void update_weights(LoadedModel& loaded, const NewWeights& update) {
  const auto lock = clear_adapters(loaded);
  const bool was_asleep = loaded.is_asleep;
  const ModelSpec old = loaded.worker().spec();
  const std::uint64_t stamp = stamp_weights(update.model);
  unload(loaded);
  try {
    loaded.executor->declare_model(update.model);
    if (update.draft) loaded.executor->declare_draft(*update.draft, nullptr);
    loaded.executor->load(loaded.limits, loaded.pool_blocks());
  } catch (const std::exception&) {
    or_give_up([&] {
      require_same_files(loaded, old);
      restore(loaded);
      if (!was_asleep) reload(loaded);
    });
    throw;
  }
  renew_speculator(loaded);
  loaded.weights_stamp = stamp;
  loaded.is_asleep = false;
}

void require_wakeable(const LoadedModel& loaded) {
  Worker& worker = loaded.worker();
  require_same_files(loaded, worker.spec());
  if (const std::optional<DraftSpec>& draft = worker.draft_spec())
    worker.declare(*draft, nullptr);  // It is opened anew.
}

void put_to_sleep(LoadedModel& loaded) {
  const auto lock = clear_adapters(loaded);
  unload(loaded);
  or_give_up([&] { restore(loaded); });
}

void wake_up(LoadedModel& loaded) {
  require_same_files(loaded, loaded.worker().spec());
  const auto lock = clear_adapters(loaded);
  try {
    reload(loaded);
  } catch (const std::exception&) {
    or_give_up([&] { restore(loaded); });
    throw;
  }
}

}  // namespace outrider
