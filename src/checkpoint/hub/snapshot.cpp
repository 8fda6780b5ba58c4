#include "checkpoint/hub/snapshot.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <limits>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/gguf/architecture.h"
#include "checkpoint/gguf/names.h"
#include "checkpoint/hub/client.h"
#include "checkpoint/hub/download_progress.h"

namespace outrider {
namespace {

// One connection rarely fills a data centre's link.
constexpr std::size_t kConnections = 4;

// For a question whose answer the start can do without.
HubSettings impatient(HubSettings settings) {
  constexpr std::chrono::seconds kTimeout(3);
  settings.retry = false;
  settings.listing_timeout = std::min(settings.listing_timeout, kTimeout);
  settings.download_timeout = std::min(settings.download_timeout, kTimeout);
  return settings;
}

FileNames shard_names(const std::filesystem::path& index) {
  FileNames names;
  for (const auto& [name, tensors] : read_shard_index(index)) names.insert(name);
  return names;
}

std::string describe_files(const FileNames& names) {
  return names.size() == 1 ? *names.begin() : fmt::format("{} and {} more", *names.begin(), names.size() - 1);
}

// Runs `work` on that many threads. The first exception raises the flag that tells the others to stop, and is rethrown.
void run_together(std::size_t count, const std::function<void(const std::atomic<bool>& stop)>& work) {
  std::atomic<bool> stop = false;
  std::exception_ptr first;
  const auto guarded = [&] {
    try {
      work(stop);
    } catch (...) {
      if (!stop.exchange(true)) first = std::current_exception();
    }
  };
  {
    std::vector<std::jthread> others;
    for (std::size_t i = 1; i < count; ++i) others.emplace_back(guarded);
    guarded();
  }
  if (first) std::rethrow_exception(first);
}

}  // namespace

HubSnapshot::HubSnapshot(std::string repository, const SourceOptions& options)
    : repository_(std::move(repository)),
      revision_(options.revision.empty() ? "main" : options.revision),
      settings_(read_hub_settings(options)),
      cache_(settings_.cache, repository_, settings_.use_links) {
  if (!is_contained_path(revision_)) fail("'{}' is not a revision; name a branch, a tag or a commit", revision_);
  if (const auto commit = cache_.find_commit(revision_)) {
    commit_ = *commit;
    listing_ = cache_.find_listing(commit_);
    if (has_descriptive_files()) return;
  }
  if (may_serve_as_it_is()) {
    try_to_complete();
  } else {
    fetch_descriptive_files(settings_);
  }
}

// Until the Hub has answered once, it gets one short try.
void HubSnapshot::try_to_complete() {
  const bool was_listed = listing_.has_value();
  if (settings_.offline && !was_listed) return;
  try {
    fetch_listing(impatient(settings_));
    fetch_descriptive_files(was_listed ? impatient(settings_) : settings_);
  } catch (const Error& error) {
    if (!may_serve_as_it_is()) throw;
    log::warning("Using {} as it is cached, though it may lack files: {}", repository_, error.what());
  }
}

void HubSnapshot::choose_gguf(const std::string& wanted, bool is_for_description) {
  const FileNames names = listing_ ? listing_->names() : gguf::list_candidates(folder());
  if (wanted.empty() && !gguf::is_implied(names, is_for_description)) return;
  for (const std::string& part : gguf::part_names(gguf::choose_model(names, wanted, repository_))) {
    if (!names.contains(part)) fail("{} lacks {}; name another revision or model", repository_, part);
    gguf_parts_.insert(part);
  }
  if (missing_among(gguf_parts_).empty()) return;
  for (const std::string& part : gguf_parts_) fetch_gguf_header(part);
}

void HubSnapshot::fetch_gguf_header(const std::string& name) {
  constexpr std::int64_t kChunk = 1 << 20;
  if (gguf::is_file(cache_.header_file(commit_, name))) return;
  const std::string what = fmt::format("{} of {}", name, repository_);
  require_network(what);
  HubClient client(settings_, repository_);
  const HubFile& listed = listing_->files.at(name);
  const std::int64_t size = (listed.size >= 0 ? listed : client.describe(commit_, name)).size;
  std::string start;
  const gguf::Header header = gguf::parse_header(what, [&](std::string& bytes) {
    const std::int64_t held = std::ssize(bytes);
    if (held < size) start = bytes += client.read_range(commit_, name, held, std::min(held + kChunk, size - held));
  });
  if (name == *gguf_parts_.begin()) gguf::find_architecture(header);
  cache_.save_header(commit_, name, start.substr(0, header.bytes));
}

std::filesystem::path HubSnapshot::model_path() const {
  if (gguf_parts_.empty()) return folder();
  const std::string& first = *gguf_parts_.begin();
  return missing_among(gguf_parts_).empty() ? folder() / first : cache_.header_file(commit_, first);
}

void HubSnapshot::fetch_weights(WeightFormat format, WeightRole role) {
  if (!gguf_parts_.empty()) return fetch_files(settings_, gguf_parts_);
  const bool is_cached = has_weights(format, role);
  if (!is_cached) fetch_listing(settings_);
  const FileNames names = listing_ ? listing_->names() : FileNames();
  if (const auto embeddings = choose_embedding_file(names); embeddings && role == WeightRole::kAdapter) {
    fetch_files(settings_, {*embeddings});
  }
  if (is_cached) return;

  const std::string chosen = choose_listed_weights(format, role);
  fetch_files(settings_, {chosen});
  if (is_shard_index(chosen)) fetch_files(settings_, shard_names(folder() / chosen));
}

std::filesystem::path HubSnapshot::fetch_projector() {
  const std::string& model = *gguf_parts_.begin();
  std::optional<std::string> name = gguf::choose_projector(gguf::list_candidates(folder()), model);
  if (!name && listing_) name = gguf::choose_projector(listing_->names(), model);
  if (!name) return {};
  fetch_files(settings_, {*name});
  return folder() / *name;
}

bool HubSnapshot::must_download(WeightFormat format, WeightRole role) {
  const bool is_gguf = !gguf_parts_.empty();
  if (is_gguf ? missing_among(gguf_parts_).empty() : has_weights(format, role)) return false;
  require_network(
      fmt::format("{} of {}", is_gguf ? *gguf_parts_.begin() : choose_listed_weights(format, role), repository_));
  return true;
}

std::string HubSnapshot::choose_listed_weights(WeightFormat format, WeightRole role) {
  fetch_listing(settings_);
  const FileNames names = listing_->names();
  const auto chosen = choose_weight_file(names, format, role);
  if (!chosen) fail_without_weights(repository_, names, format, role);
  return *chosen;
}

bool HubSnapshot::has_descriptive_files() const {
  return listing_ ? missing_among(choose_descriptive_files(listing_->names())).empty()
                  : cache_.has_usual_files(commit_);
}

// Weights are fetched last, so a snapshot that has them was not interrupted: someone chose its files.
bool HubSnapshot::may_serve_as_it_is() const {
  if (commit_.empty()) return false;
  const FileNames cached = gguf::list_candidates(folder());
  if (gguf::is_only_format(cached)) return true;
  if (choose_descriptive_files(cached).empty()) return false;
  const auto is_for_images = [](const std::string& name) { return name.ends_with("processor_config.json"); };
  return !listing_ || std::ranges::all_of(missing_among(choose_descriptive_files(listing_->names())), is_for_images) ||
         has_weights(WeightFormat::kAuto, WeightRole::kModel) || has_weights(WeightFormat::kAuto, WeightRole::kAdapter);
}

bool HubSnapshot::has_weights(WeightFormat format, WeightRole role) const {
  const auto chosen = choose_weight_file(list_files(folder()), format, role);
  return chosen && (!is_shard_index(*chosen) || missing_among(shard_names(folder() / *chosen)).empty());
}

FileNames HubSnapshot::missing_among(const FileNames& names) const {
  FileNames missing;
  for (const std::string& name : names) {
    if (std::error_code ignored; !std::filesystem::is_regular_file(folder() / name, ignored)) missing.insert(name);
  }
  return missing;
}

void HubSnapshot::fetch_descriptive_files(const HubSettings& settings) {
  fetch_listing(settings);
  fetch_files(settings, choose_descriptive_files(listing_->names()));
  cache_.mark_absent_files(*listing_);
  cache_.save_revision(revision_, commit_);
}

void HubSnapshot::fetch_listing(const HubSettings& settings) {
  if (listing_) return;
  require_network(commit_.empty() ? fmt::format("'{}' is not a folder, and its revision '{}'", repository_, revision_)
                                  : fmt::format("part of {}", repository_));
  listing_ = HubClient(settings, repository_).list(commit_.empty() ? revision_ : commit_);
  commit_ = listing_->commit;
  cache_.save_listing(*listing_);
}

void HubSnapshot::fetch_files(const HubSettings& settings, const FileNames& names) {
  const FileNames missing = missing_among(names);
  if (missing.empty()) return;
  const std::string what = fmt::format("{} of {}", describe_files(missing), repository_);
  require_network(what);

  std::vector<std::pair<std::string, HubFile>> files;
  std::int64_t bytes = 0;
  HubClient describer(settings, repository_);
  for (const std::string& name : missing) {
    const auto listed = listing_->files.find(name);
    if (listed == listing_->files.end()) {
      fail("{} lacks the shard {} that its index lists; name another revision or model", repository_, name);
    }
    files.emplace_back(name, listed->second.is_described() ? listed->second : describer.describe(commit_, name));
    bytes += std::min(cache_.missing_bytes(files.back().second), std::numeric_limits<std::int64_t>::max() - bytes);
  }
  cache_.require_space(bytes);

  DownloadProgress progress(what, bytes, settings.show_progress);
  std::atomic<std::size_t> next = 0;
  run_together(std::min(kConnections, files.size()), [&](const std::atomic<bool>& stop) {
    HubClient client(settings, repository_);
    const auto observe = [&](std::int64_t change) {
      if (stop) fail("another file failed");
      progress.add(change);
    };
    for (std::size_t i = next++; i < files.size() && !stop; i = next++) {
      const std::string& name = files[i].first;
      const HubFile& file = files[i].second;
      cache_.add_file(commit_, name, file,
                      [&](PartialFile& target) { client.download(commit_, name, file, target, observe); });
    }
  });
}

void HubSnapshot::require_network(const std::string& what) const {
  if (!settings_.offline) return;
  fail(
      "{} is not in the cache {}, and HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE forbids downloading; unset it for one run",
      what, settings_.cache.string());
}

}  // namespace outrider
