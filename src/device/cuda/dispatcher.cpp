#include "device/cuda/dispatcher.h"

#include <algorithm>
#include <chrono>
#include <iterator>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/host.h"
#include "base/log.h"
#include "base/start_thread.h"

namespace outrider::cuda {
namespace {

// Between two looks at the stream. The system adds about as much.
constexpr std::chrono::microseconds kLookInterval(50);

bool read_join_choice() {
  const std::string given = environment("OUTRIDER_CUDA_JOIN_GRAPHS").value_or("1");
  if (given != "0" && given != "1") fail("OUTRIDER_CUDA_JOIN_GRAPHS is '{}'; set it to 0 or 1, or unset it", given);
  return given == "1";
}

bool is_collective(const Command& command) {
  const Recording* recording = recording_of(command);
  return recording != nullptr && recording->has_exchanges;
}

// Removes the commands that come before any more than so many passes with exchanges.
std::vector<Command> take_front(std::vector<Command>& commands, std::size_t passes) {
  const auto end =
      std::ranges::find_if(commands, [&](const Command& command) { return is_collective(command) && passes-- == 0; });
  std::vector<Command> front(std::make_move_iterator(commands.begin()), std::make_move_iterator(end));
  commands.erase(commands.begin(), end);
  return front;
}

}  // namespace

Dispatcher::Dispatcher(int gpu, cudaStream_t stream) : gpu_(gpu), stream_(stream), joins_(read_join_choice()) {}

void Dispatcher::hold(std::vector<Command> commands) {
  const auto lock = add(std::move(commands));
  if (passes_held_anyway_ > 0) --passes_held_anyway_;
  if (!joins_ || !can_wait()) return start_held();
  if (!watcher_.joinable()) watcher_ = start_thread([this] { watch(); });
  changed_.notify_one();
}

void Dispatcher::start(std::vector<Command> commands) {
  const auto lock = add(std::move(commands));
  start_held();
}

void Dispatcher::hold_anyway(int passes) {
  const std::scoped_lock lock(mutex_);
  passes_held_anyway_ = passes + 1;
}

void Dispatcher::connect(Peers& peers) {
  const std::scoped_lock lock(mutex_);
  passes_held_anyway_ = 0;
  peers_ = &peers;
}

void Dispatcher::stop() {
  {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
  }
  changed_.notify_one();
  if (watcher_.joinable()) watcher_.join();
  is_stopping_ = false;
  peers_ = nullptr;
  held_.clear();
  step_graphs_ = {};
}

std::unique_lock<std::mutex> Dispatcher::add(std::vector<Command> commands) {
  std::unique_lock lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  std::ranges::move(commands, std::back_inserter(held_));
  return lock;
}

// After a fault it is not, and starting anything then reports the fault.
bool Dispatcher::is_gpu_busy() const {
  return passes_held_anyway_ > 0 || cudaStreamQuery(stream_) == cudaErrorNotReady;
}

bool Dispatcher::can_wait() const { return (peers_ == nullptr || !peers_->is_awaited()) && is_gpu_busy(); }

void Dispatcher::watch() {
  std::unique_lock lock(mutex_);
  try {
    check_fatal(cudaSetDevice(gpu_), "choosing the GPU");
    while (true) {
      changed_.wait(lock, [&] { return is_stopping_ || !held_.empty(); });
      if (changed_.wait_for(lock, kLookInterval, [&] { return is_stopping_; })) return;
      if (!held_.empty() && !can_wait()) start_held();
    }
  } catch (const std::exception&) {
    failure_ = std::current_exception();
  }
}

// Another rank may be a pass behind, which then takes a second round.
void Dispatcher::start_held() {
  while (!held_.empty()) {
    const std::size_t ready = std::ranges::count_if(held_, is_collective);
    launch(take_front(held_, ready > 0 ? peers_->agree_on_passes(ready) : 0), ready > 0);
  }
}

// An idle GPU is not kept waiting for an update, and no GPU for a build. Both may stall, which nothing may do while
// ranks start their exchanges.
void Dispatcher::launch(std::span<const Command> commands, bool has_exchanges) {
  const bool joins = step_graphs_.can_join(commands) && is_gpu_busy();
  cudaGraphExec_t joined = joins ? step_graphs_.prepare(commands) : nullptr;
  const auto start = [&] {
    if (joined == nullptr || !step_graphs_.launch(joined, stream_)) launch_each(commands);
  };
  has_exchanges ? peers_->start_passes(start) : start();
  if (joins && joined == nullptr) step_graphs_.note(commands, stream_);
}

// Their passes have ended without an error, so none can be dropped now.
void Dispatcher::launch_each(std::span<const Command> commands) {
  for (const Command& command : commands) {
    if (const auto* copy = std::get_if<Copy>(&command)) {
      check_fatal(cudaMemcpyAsync(copy->target, copy->source, copy->bytes, copy->kind, stream_), "starting a copy");
    } else if (const auto* event = std::get_if<cudaEvent_t>(&command)) {
      check_fatal(cudaEventRecord(*event, stream_), "recording an event");
    } else {
      replay(*recording_of(command));
    }
  }
}

// Among ranks, single launches would not match the others' graphs, and could overrun the driver's backlog.
void Dispatcher::replay(const Recording& recording) {
  const cudaError_t status = cudaGraphLaunch(recording.graph.executable.get(), stream_);
  if (peers_ != nullptr) check_fatal(status, "starting a graph");
  if (succeeded(status)) return;
  for (const Launch& launch : recording.launches) check_fatal(launch.start(launch, stream_), "starting a kernel");
  if (!std::exchange(has_warned_, true))
    log::warning("a CUDA graph did not start ({}), so decoding may be slower", cudaGetErrorString(status));
}

}  // namespace outrider::cuda
