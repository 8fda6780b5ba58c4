#include "runner/executor.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "device/open_device.h"
#include "parallel/messages.h"
#include "runner/secondary_rank.h"

namespace outrider {
namespace {

using message::Report;

void work_on_thread(parallel::Member member, const parallel::Layout& layout) {
  const int rank = member.steps->rank();
  pthread_setname_np(pthread_self(), "outrider-rank");
  parallel::settle_thread(member.options);
  try {
    work_as_secondary_rank(std::move(member), layout, false);
  } catch (const std::exception& error) {
    log::error("rank {} cannot start: {}", rank, error.what());
  }
}

// Ranks that read a file at different times must all have read the same.
void require_unchanged(std::span<const SharedCheckpoint> checkpoints) {
  for (const auto& [path, role, format, has_weights, stamp] : checkpoints) {
    if (share_checkpoint(path, role, format, has_weights).stamp != stamp)
      fail("the files of {} changed while the ranks were reading them; try again once they are written", path);
  }
}

}  // namespace

Executor::Executor(std::unique_ptr<Device> device) : shares_memory_(device->memory().is_host), hosts_(1) {
  parallel::Member member{.device = std::move(device)};
  worker_.emplace(member);
}

Executor::Executor(const DeviceOptions& options, const parallel::Layout& layout, int replica) : layout_(layout) {
  parallel::Group group = parallel::open_group(options, layout, replica);
  hosts_ = std::move(group.hosts);
  options_ = group.first.options;
  shares_memory_ = group.first.device->memory().is_host && hosts() == 1;
  for (parallel::Member& member : group.others) threads_.emplace_back(work_on_thread, std::move(member), layout);
  // If this fails, the threads end with the links that `group` still has.
  worker_.emplace(group.first, layout, shares_memory_);
  if (layout.ranks() == 1) return;
  steps_link_ = std::move(group.first.steps);
  steps_.emplace(std::make_unique<parallel::Subgroup>(*steps_link_, layout.tensor));
  loads_.emplace(std::move(group.first.loads));
}

Executor::~Executor() {
  if (!loads_) return;
  loads_->stop();
  steps_->stop([&] {
    if (Pipeline* pipeline = worker().pipeline()) pipeline->stop();
  });
}

template <typename Command>
std::vector<Report> Executor::call(std::optional<Channel>& channel, const Command& command,
                                   const std::function<void(Report&)>& own) {
  if (channel) return channel->call(command, own);
  std::vector<Report> reports(1);
  own(reports.front());
  return reports;
}

std::vector<DeviceMemory> Executor::memory() {
  const std::vector<Report> reports =
      call(loads_, message::ReportMemory{}, [&](Report& report) { report.memory = worker().device().memory(); });
  std::vector<DeviceMemory> stages;
  for (int rank = 0; rank < layout_.ranks(); ++rank) {
    DeviceMemory own = reports[rank].memory;
    const std::int64_t sharers = own.is_host ? std::ranges::count(hosts_, hosts_[rank]) * layout_.replicas : 1;
    for (std::int64_t* bytes : {&own.limit, &own.available}) *bytes = *bytes / sharers * layout_.tensor;
    if (rank % layout_.tensor == 0) stages.push_back(own);
    stages.back() = lesser_of(stages.back(), own);
  }
  return stages;
}

void Executor::share(std::vector<SharedCheckpoint>& checkpoints, const std::string& path, WeightRole role,
                     bool has_weights, WeightFormat format) const {
  const auto is_same = [&](const SharedCheckpoint& other) { return other.path == path && other.role == role; };
  if (loads_ && !path.empty() && std::ranges::none_of(checkpoints, is_same))
    checkpoints.push_back(share_checkpoint(path, role, format, has_weights));
}

// The files are stamped before any rank opens them.
void Executor::declare_model(const ModelSpec& spec) {
  declared_ = {.model = spec};
  share(declared_.checkpoints, spec.path, WeightRole::kModel, spec.has_weights, spec.format);
  if (spec.tower) share(declared_.checkpoints, spec.tower->mmproj, WeightRole::kModel, spec.has_weights);
  worker().declare_model(spec);
}

void Executor::declare_draft(const DraftSpec& spec, const Tokenizer* tokenizer) {
  declared_.draft = spec;
  if (!spec.is_on_first_rank) share(declared_.checkpoints, spec.path, WeightRole::kModel, spec.has_weights);
  worker().declare_draft(spec, tokenizer);
}

void Executor::load_all(const message::Command& command, const std::function<void()>& own) {
  const std::vector<Report> reports = call(loads_, command, [&](Report& report) {
    own();
    report.cache_format = worker().cache_format();
  });
  cache_formats_.clear();
  for (const Report& report : reports) cache_formats_.push_back(report.cache_format);
}

void Executor::load(const RunnerLimits& limits, int blocks) {
  declared_.limits = limits;
  declared_.blocks = blocks;
  load_all(declared_, [&] {
    if (loads_) serve_checkpoints(loads_->link(), declared_.checkpoints);
    worker().load(limits, blocks);
  });
  require_unchanged(declared_.checkpoints);
}

void Executor::unload() {
  synchronize();
  call(loads_, message::Unload{}, [&](Report& /*report*/) { worker().unload(); });
}

void Executor::restore() {
  call(loads_, message::Restore{}, [&](Report& /*report*/) { worker().restore(); });
}

void Executor::reload(const RunnerLimits& limits, int blocks) {
  load_all(message::Reload{limits, blocks}, [&] { worker().load(limits, blocks); });
}

Executor::Adapter Executor::load_adapter(const AdapterSpec& spec, DeclaredAdapter declared) {
  message::LoadAdapter command{.id = ++last_adapter_, .adapter = spec};
  share(command.checkpoints, spec.path, WeightRole::kAdapter, true);
  share(command.checkpoints, spec.draft_adapter_path, WeightRole::kAdapter, true);
  if (spec.draft && !spec.draft->is_on_first_rank)
    share(command.checkpoints, spec.draft->path, WeightRole::kModel, spec.draft->has_weights);
  // If one rank fails, this frees the others' parts.
  Adapter adapter{{new AdapterId(command.id), [unused = unused_](const AdapterId* id) {
                     const std::unique_ptr<const AdapterId> owner(id);
                     const std::scoped_lock lock(unused->mutex);
                     unused->adapters.push_back(*id);
                   }}};
  const std::vector<Report> reports = call(loads_, command, [&](Report& report) {
    if (loads_) serve_checkpoints(loads_->link(), command.checkpoints);
    report.loaded_bytes = worker().load_adapter(command.id, std::move(declared));
  });
  require_unchanged(command.checkpoints);
  for (const Report& report : reports) adapter.bytes += report.loaded_bytes;
  return adapter;
}

void Executor::free_adapters(std::optional<Channel>& channel) {
  std::unique_lock lock(unused_->mutex);
  const message::RemoveAdapters command{std::exchange(unused_->adapters, {})};
  lock.unlock();
  if (command.ids.empty()) return;
  if (&channel == &steps_) has_worked_ = true;
  call(channel, command, [&](Report& /*report*/) {
    for (const AdapterId id : command.ids) {
      worker().remove_adapter(id);
      if (&channel == &steps_ && layout_.stages > 1) worker().pipeline()->defer(Handover::RemovedAdapter{id});
    }
  });
}

void Executor::launch(StepPlan plan, std::span<SlotSampling> guesses, const std::function<bool()>& goes_on) {
  free_adapters(steps_);
  has_worked_ = true;
  call(steps_, plan, [&](Report& /*report*/) { worker().runner().launch(std::move(plan), guesses, goes_on); });
}

void Executor::sample(SamplingPlan plan, std::span<SlotSampling> samplings) {
  has_worked_ = true;
  call(steps_, plan, [&](Report& /*report*/) { worker().runner().sample(std::move(plan), samplings); });
}

// Only the first rank has results, but a wait is also what starts a device's step as one launch.
StepOutput Executor::collect() {
  StepOutput output;
  call(steps_, message::Collect{}, [&](Report& /*report*/) { output = worker().runner().collect(); });
  return output;
}

std::vector<float> Executor::read_matrix(bool is_head, int tokens, AdapterId adapter) {
  std::vector<float> values;
  call(steps_, message::ReadMatrix{is_head, tokens, adapter},
       [&](Report& /*report*/) { values = worker().runner().read_matrix(is_head, tokens, adapter); });
  return values;
}

double Executor::measure_bandwidth() {
  const auto measure = [&](Report& report) { report.bandwidth = worker().device().measure_bandwidth(); };
  double total = 0;
  for (const Report& report : call(loads_, message::MeasureBandwidth{}, measure)) total += report.bandwidth;
  return total;
}

std::size_t Executor::bytes_of(CacheItem item) const {
  std::size_t total = 0;
  for (const CacheFormat& format : cache_formats_) total += format.bytes_of(item);
  return total;
}

std::vector<std::string> Executor::read_cache(std::vector<CacheItem> items) {
  const message::ReadCache command{std::move(items)};
  std::vector<std::string> contents;
  const std::vector<Report> reports = call(loads_, command, [&](Report& /*report*/) {
    for (const CacheItem item : command.items) {
      std::string& own = contents.emplace_back();
      own.reserve(bytes_of(item));
      own.resize(cache_formats_.front().bytes_of(item));
      worker().read_cache(item, reinterpret_cast<std::byte*>(own.data()));
    }
  });
  for (std::size_t rank = 1; rank < reports.size(); ++rank) {
    for (std::size_t i = 0, first = 0; i < contents.size(); ++i) {
      const std::size_t bytes = cache_formats_[rank].bytes_of(command.items[i]);
      contents[i].append(reports[rank].cache_contents, std::exchange(first, first + bytes), bytes);
    }
  }
  return contents;
}

void Executor::write_cache(std::vector<CacheItem> items, std::span<const std::string_view> contents) {
  const message::WriteCache command{std::move(items)};
  std::vector<std::string> parts(cache_formats_.size());
  for (std::size_t i = 0; i < contents.size(); ++i) {
    for (std::size_t rank = 0, first = 0; rank < parts.size(); ++rank) {
      const std::size_t bytes = cache_formats_[rank].bytes_of(command.items[i]);
      if (rank > 0) parts[rank] += contents[i].substr(first, bytes);
      first += bytes;
    }
  }
  call(loads_, command, [&](Report& /*report*/) {
    for (int rank = 1; rank < layout_.ranks(); ++rank) parallel::send_text(loads_->link(), rank, parts[rank]);
    for (std::size_t i = 0; i < contents.size(); ++i)
      worker().write_cache(command.items[i], reinterpret_cast<const std::byte*>(contents[i].data()));
  });
}

void Executor::synchronize() {
  if (std::exchange(has_worked_, false))
    call(steps_, message::Synchronize{}, [&](Report& /*report*/) { worker().synchronize(); });
}

// A device frees memory only once the work that was queued meanwhile has been waited for.
void Executor::idle() {
  free_adapters(steps_);
  synchronize();
  if (steps_) steps_->check();
}

}  // namespace outrider
