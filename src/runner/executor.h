#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "runner/channel.h"

namespace outrider {

// All the ranks, as the engine sees them. The first is its own worker, and the others get only specs and plans.
class Executor {
 public:
  // An adapter stays on the ranks for as long as a copy of this lives.
  struct Adapter {
    std::shared_ptr<const AdapterId> id;
    std::int64_t bytes = 0;
  };

  // Under mpirun the ranks are its processes, and this must be the first. Otherwise they are threads. For one rank, no
  // library is loaded.
  Executor(const DeviceOptions& options, int ranks);
  explicit Executor(std::unique_ptr<Device> device);
  ~Executor();

  Worker& worker() { return worker_.value(); }
  // As though every rank had as little as the poorest.
  DeviceMemory memory();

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
  // Between steps: waits for the devices, frees what it can, and throws DeviceLost if a rank has gone.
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

  std::vector<std::string> hosts_;
  std::vector<std::jthread> threads_;  // They end once the channels have gone.
  std::optional<Channel> steps_;       // Both are empty for one rank.
  std::optional<Channel> loads_;
  std::optional<Worker> worker_;
  message::LoadModel declared_;
  std::atomic<AdapterId> last_adapter_ = 0;
  std::shared_ptr<Unused> unused_ = std::make_shared<Unused>();
  bool has_worked_ = false;  // Since the devices were last waited for.
};

}  // namespace outrider
