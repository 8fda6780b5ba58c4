#pragma once

#include <condition_variable>
#include <exception>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "device/cuda/peers.h"
#include "device/cuda/step_graphs.h"

namespace outrider::cuda {

// Gives a stream its commands, in order. While the GPU is busy it holds recorded passes back, so that they can start as
// one graph. In decoding, those are a step's sampling and the next one's drafts and forward pass, which the host
// describes while the forward pass before them runs.
//
// Meanwhile a thread of its own watches the stream, and starts them as soon as the GPU runs out of work or another rank
// waits for them. So whatever the host is doing, neither a GPU nor a rank depends on it to come back.
//
// Its methods throw DeviceLost, also for a failure on that thread.
class Dispatcher {
 public:
  // OUTRIDER_CUDA_JOIN_GRAPHS=0 makes it hold nothing back.
  Dispatcher(int gpu, cudaStream_t stream);
  ~Dispatcher() { stop(); }

  // Both add the commands to those that are held.
  void hold(std::vector<Command> commands);
  void start(std::vector<Command> commands);

  // Holds so many more passes as if the GPU were busy, so that tiny ones are joined too. Not among ranks.
  void hold_anyway(int passes);

  // From then on, all ranks must be given the same recordings with exchanges, in the same order.
  void connect(Peers& peers);
  // Drops what is held, and lets go of the peers and the graphs. It can be used again.
  void stop();

 private:
  std::unique_lock<std::mutex> add(std::vector<Command> commands);
  bool is_gpu_busy() const;
  bool can_wait() const;
  void watch();
  void start_held();
  void launch(std::span<const Command> commands, bool has_exchanges);
  void launch_each(std::span<const Command> commands);
  void replay(const Recording& recording);

  const int gpu_;
  cudaStream_t stream_;
  const bool joins_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Command> held_;
  StepGraphs step_graphs_;
  Peers* peers_ = nullptr;
  int passes_held_anyway_ = 0;
  bool has_warned_ = false;
  bool is_stopping_ = false;
  std::exception_ptr failure_;
  std::thread watcher_;  // From when it first holds something.
};

}  // namespace outrider::cuda
