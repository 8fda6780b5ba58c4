#include "engine/loading/weight_changes.h"

#include "base/error.h"
#include "base/host.h"
#include "base/log.h"
#include "checkpoint/checkpoint_files.h"
#include "checkpoint/file_names.h"

namespace outrider {
namespace {

std::unique_lock<std::shared_mutex> clear_adapters(const Replica& replica) {
  return replica.adapters ? replica.adapters->clear() : std::unique_lock<std::shared_mutex>();
}

void renew_speculator(const LoadedModel& loaded, Replica& replica, std::shared_ptr<NeuralProposer> proposer) {
  if (replica.speculator)
    replica.speculator = std::make_unique<Speculator>(loaded.served_options.speculation, std::move(proposer));
}

// Files that are open outlive their names, but not their contents.
void require_same_files(const Replica& replica, const ModelSpec& spec) {
  if (const std::uint64_t stamp = stamp_weights(spec); stamp != 0 && stamp != replica.weights_stamp)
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

void restore(const LoadedModel& loaded, Replica& replica) {
  replica.is_asleep = true;
  replica.executor->restore();
  renew_speculator(loaded, replica, replica.worker().draft().proposer);
}

void reload(const LoadedModel& loaded, Replica& replica) {
  replica.executor->reload(loaded.limits, loaded.pool_blocks());
  replica.is_asleep = false;
}

// The speculator holds the draft's weights.
void unload(const LoadedModel& loaded, Replica& replica) {
  renew_speculator(loaded, replica, nullptr);
  replica.is_asleep = true;
  or_give_up([&] { replica.executor->unload(); });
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
  std::optional<std::int64_t> bytes;
  // Trainers save a model without its own draft head.
  if (loaded.served_options.speculation.method.empty() && update.draft && update.draft->path.empty()) {
    try {
      bytes = worker.check(update.model, update.draft);
    } catch (const Error& error) {
      log::warning("The model's own draft head is left out: {}", error.what());
      update.draft.reset();
    }
  }
  if (!bytes) bytes = worker.check(update.model, update.draft);
  if (*bytes > loaded.info.weight_bytes) {
    fail("the weights in {} take {}, where the served ones take {}; start a server for them", folder,
         describe_bytes(*bytes), describe_bytes(loaded.info.weight_bytes));
  }
  return update;
}

// The old weights go first, as a device may have no room for both.
void update_weights(const LoadedModel& loaded, Replica& replica, const NewWeights& update) {
  const auto lock = clear_adapters(replica);
  const bool was_asleep = replica.is_asleep;
  const ModelSpec old = replica.worker().spec();
  const std::uint64_t stamp = stamp_weights(update.model);
  unload(loaded, replica);
  try {
    replica.executor->declare_model(update.model);
    if (update.draft) replica.executor->declare_draft(*update.draft, nullptr);
    replica.executor->load(loaded.limits, loaded.pool_blocks());
  } catch (const std::exception&) {
    or_give_up([&] {
      require_same_files(replica, old);
      restore(loaded, replica);
      if (!was_asleep) reload(loaded, replica);
    });
    throw;
  }
  renew_speculator(loaded, replica, replica.worker().draft().proposer);
  replica.weights_stamp = stamp;
  replica.is_asleep = false;
}

void require_wakeable(const Replica& replica) {
  Worker& worker = replica.worker();
  require_same_files(replica, worker.spec());
  if (const std::optional<DraftSpec>& draft = worker.draft_spec())
    worker.declare(*draft, nullptr);  // It is opened anew.
}

void put_to_sleep(const LoadedModel& loaded, Replica& replica) {
  const auto lock = clear_adapters(replica);
  unload(loaded, replica);
  or_give_up([&] { restore(loaded, replica); });
}

void wake_up(const LoadedModel& loaded, Replica& replica) {
  require_same_files(replica, replica.worker().spec());
  const auto lock = clear_adapters(replica);
  try {
    reload(loaded, replica);
  } catch (const std::exception&) {
    or_give_up([&] { restore(loaded, replica); });
    throw;
  }
}

}  // namespace outrider
