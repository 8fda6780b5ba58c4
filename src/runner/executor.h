#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "runner/channel.h"

namespace outrider {

// The ranks of one replica, as the engine sees them. The first is its own worker, and the others get only specs and
// plans.
class Executor {
 public:
  // An adapter stays on the ranks for as long as a copy of this lives.
  struct Adapter {
    std::shared_ptr<const AdapterId> id;
    std::int64_t bytes = 0;
  };

  // Under mpirun the ranks are its processes, and this must be the first. Otherwise they are threads. For one rank, no
  // library is loaded.
  explicit Executor(const DeviceOptions& options, const parallel::Layout& layout = {}, int replica = 0);
  explicit Executor(std::unique_ptr<Device> device);
  ~Executor();

  Worker& worker() { return worker_.value(); }
  const parallel::Layout& layout() const { return layout_; }
  // Whether all ranks use this host's memory.
  bool shares_memory() const { return shares_memory_; }
  // With several replicas, moves this thread to the memory node of the first rank.
  void settle_thread() const {
    if (layout_.replicas > 1) parallel::settle_thread(options_);
  }
  int hosts() const { return static_cast<int>(std::set(hosts_.begin(), hosts_.end()).size()); }
  // Each stage's, as though all its ranks had as little as the poorest.
  std::vector<DeviceMemory> memory();
  // As in Device, of the first rank's process.
  double stalled_seconds() const { return worker_->device().stalled_seconds(); }

  // As in Worker, on the first rank.
  void declare_model(const ModelSpec& spec);
  void declare_draft(const DraftSpec& spec, const Tokenizer* tokenizer);
  // These load on all ranks what the first has declared. Adapters may load from any thread, beside steps.
  void load(const RunnerLimits& limits, int blocks);
  Adapter load_adapter(const AdapterSpec& spec, DeclaredAdapter declared);
  // As in Worker, on all ranks.
  void unload();
  void restore();
  void reload(const RunnerLimits& limits, int blocks);
  // Frees the adapters that nothing holds any more. Steps do so by themselves.
  void free_adapters() { free_adapters(loads_); }

  // As in ModelRunner.
  void launch(StepPlan plan, std::span<SlotSampling> guesses, const std::function<bool()>& goes_on);
  void sample(SamplingPlan plan, std::span<SlotSampling> samplings);
  StepOutput collect();
  std::vector<float> read_matrix(bool is_head, int tokens, AdapterId adapter);

  // All read at once, as in a step, so that ranks which share a memory do not each count the whole of it.
  double measure_bandwidth();
  // Each rank's, once they have loaded.
  const std::vector<CacheFormat>& cache_formats() const { return cache_formats_; }
  std::size_t bytes_of(CacheItem item) const;
  // An item's contents are those of all ranks in turn. One thread may do these beside steps that use other items.
  std::vector<std::string> read_cache(std::vector<CacheItem> items);
  void write_cache(std::vector<CacheItem> items, std::span<const std::string_view> contents);

  // Waits for all that was launched, in every stage.
  void synchronize();
  // Between steps: does that, frees what it can, and throws DeviceLost if a rank has gone.
  void idle();

 private:
  struct Unused {
    std::mutex mutex;
    std::vector<AdapterId> adapters;
  };

  template <typename Command>
  std::vector<message::Report> call(std::optional<Channel>& channel, const Command& command,
                                    const std::function<void(message::Report&)>& own);
  void share(std::vector<SharedCheckpoint>& checkpoints, const std::string& path, WeightRole role, bool has_weights,
             WeightFormat format = WeightFormat::kAuto) const;
  void free_adapters(std::optional<Channel>& channel);

  void load_all(const message::Command& command, const std::function<void()>& own);

  parallel::Layout layout_;
  DeviceOptions options_;  // Of the first rank's device.
  bool shares_memory_ = true;
  std::vector<std::string> hosts_;
  std::vector<std::jthread> threads_;  // They end once the channels have gone.
  std::unique_ptr<Link> steps_link_;
  // Both are empty for one rank. The first reaches only the first stage.
  std::optional<Channel> steps_;
  std::optional<Channel> loads_;
  std::optional<Worker> worker_;
  message::LoadModel declared_;
  std::vector<CacheFormat> cache_formats_;
  std::atomic<AdapterId> last_adapter_ = 0;
  std::shared_ptr<Unused> unused_ = std::make_shared<Unused>();
  bool has_worked_ = false;  // Since the devices were last waited for.
};

}  // namespace outrider
