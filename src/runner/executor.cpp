#include "runner/executor.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "device/open_device.h"
#include "runner/secondary_rank.h"

namespace outrider {
namespace {

using message::Report;

void work_on_thread(parallel::Member member) {
  const int rank = member.steps->rank();
  parallel::settle_thread(member);
  try {
    work_as_secondary_rank(std::move(member), false);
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

Executor::Executor(std::unique_ptr<Device> device) : hosts_(1) { worker_.emplace(std::move(device)); }

Executor::Executor(const DeviceOptions& options, int ranks) : hosts_(1) {
  if (ranks == 1) {
    worker_.emplace(open_device(options));
    return;
  }
  parallel::Group group = parallel::open_group(options, ranks);
  hosts_ = std::move(group.hosts);
  steps_.emplace(std::move(group.first.steps));
  loads_.emplace(std::move(group.first.loads));
  for (parallel::Member& member : group.others) threads_.emplace_back(work_on_thread, std::move(member));
  const bool shares_memory =
      group.first.device->memory().is_host && std::ranges::count(hosts_, hosts_.front()) == ranks;
  worker_.emplace(std::move(group.first.device), &steps_->link(), shares_memory);
}

Executor::~Executor() {
  if (loads_) loads_->stop();
  if (steps_) steps_->stop();
}

template <typename Command>
std::vector<Report> Executor::call(std::optional<Channel>& channel, const Command& command,
                                   const std::function<void(Report&)>& own) {
  if (channel) return channel->call(command, own);
  std::vector<Report> reports(1);
  own(reports.front());
  return reports;
}

DeviceMemory Executor::memory() {
  const std::vector<Report> reports =
      call(loads_, message::ReportMemory{}, [&](Report& report) { report.memory = worker().device().memory(); });
  const auto ranks = std::ssize(reports);
  DeviceMemory least{std::numeric_limits<std::int64_t>::max(), std::numeric_limits<std::int64_t>::max()};
  for (int rank = 0; rank < ranks; ++rank) {
    const DeviceMemory& memory = reports[rank].memory;
    const std::int64_t sharers = memory.is_host ? std::ranges::count(hosts_, hosts_[rank]) : 1;
    least = {std::min(least.limit, memory.limit / sharers * ranks),
             std::min(least.available, memory.available / sharers * ranks), least.is_host && memory.is_host};
  }
  return least;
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

// On the thread of the steps, so that a rank's weights lie in that thread's memory node.
void Executor::load(const RunnerLimits& limits, int blocks) {
  declared_.limits = limits;
  declared_.blocks = blocks;
  call(steps_, declared_, [&](Report& /*report*/) {
    if (steps_) serve_checkpoints(steps_->link(), declared_.checkpoints);
    worker().load(limits, blocks);
  });
  require_unchanged(declared_.checkpoints);
}

void Executor::unload() {
  call(steps_, message::Unload{}, [&](Report& /*report*/) { worker().unload(); });
}

void Executor::restore() {
  call(steps_, message::Restore{}, [&](Report& /*report*/) { worker().restore(); });
}

void Executor::reload(const RunnerLimits& limits, int blocks) {
  call(steps_, message::Reload{limits, blocks}, [&](Report& /*report*/) { worker().load(limits, blocks); });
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
  call(channel, command, [&](Report& /*report*/) {
    for (const AdapterId id : command.ids) worker().remove_adapter(id);
  });
}

void Executor::launch(StepPlan plan, std::span<SlotSampling> guesses, const std::function<bool()>& goes_on) {
  free_adapters(steps_);
  has_worked_ = true;
  call(steps_, plan, [&](Report& /*report*/) { worker().runner().launch(std::move(plan), guesses, goes_on); });
}

void Executor::sample(SamplingPlan plan, std::span<SlotSampling> samplings) {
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
  for (const Report& report : call(steps_, message::MeasureBandwidth{}, measure)) total += report.bandwidth;
  return total;
}

// A device frees memory only once the work that was queued meanwhile has been waited for.
void Executor::idle() {
  free_adapters(steps_);
  if (std::exchange(has_worked_, false))
    call(steps_, message::Synchronize{}, [&](Report& /*report*/) { worker().device().synchronize(); });
  if (steps_) steps_->check();
}

}  // namespace outrider
