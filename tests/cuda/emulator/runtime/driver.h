#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <thread>
#include <vector>

#include "runtime/arena.h"
#include "runtime/block.h"
#include "runtime/failure.h"
#include "runtime/settings.h"

namespace emulator {

struct Gpu;

// A piece of a stream's work.
struct Work {
  enum class Kind { kKernel, kCopy, kFill, kWait };

  Kind kind;
  std::function<bool()> attempt;    // False if it needs another stream's work first. A Failure is the GPU's fault.
  std::function<void()> on_launch;  // Of a graph that has it as a node. Only graphs keep it.
  cudaEvent_t event = nullptr;      // For a node that records one.
};

struct Graph {
  Gpu* gpu;
  std::vector<Work> nodes;
  cudaGraphNode_t last_added = nullptr;
  cudaGraph_t origin = nullptr;  // Of an executable one.
};

// One that was added to its graph, rather than captured.
struct Node {
  cudaGraph_t graph;
  std::size_t index;
  std::size_t size;                         // More than one for a child graph.
  std::optional<cudaMemcpyKind> direction;  // Of a copy.
};

struct Capture {
  cudaStreamCaptureMode mode;
  std::thread::id thread;
  bool is_valid = true;
  std::vector<Work> nodes;
};

struct Stream {
  std::uint64_t end() const { return finished + queue.size(); }

  Gpu* gpu;
  bool is_blocking;  // Whether it keeps in step with the default stream.
  bool is_running = false;
  std::uint64_t finished = 0;
  std::deque<Work> queue;
  std::optional<Capture> capture;
  std::chrono::steady_clock::time_point changed;  // When work was last queued or done.
};

struct Event {
  Gpu* gpu;
  Stream* stream = nullptr;
  std::uint64_t position = 0;
  std::shared_ptr<std::optional<std::uint64_t>> kernels;  // That had run when it was reached.
};

struct Gpu {
  explicit Gpu(int number) : index(number), memory(number), streams{Stream{this, false}} {}
  Stream& default_stream() { return streams.front(); }

  int index;
  Arena memory;
  std::size_t used_bytes = 0;
  std::list<Stream> streams;
  std::set<const Gpu*> peers;
  std::map<const void*, std::size_t> shared_limits;  // By kernel.
  cudaError_t fault = cudaSuccess;                   // It sticks.
};

struct Counts {
  std::uint64_t launches, kernels, graph_captures, graph_launches, graphs_built, children_replaced, synchronizations,
      allocations;
  std::uint64_t nccl_loads, nccl_communicators, nccl_transfers, nccl_bytes, risked_deadlocks;
  std::uint64_t library_products, copied_bytes;
  // Waits, by what was started since the one before.
  std::uint64_t waits_after_launches, waits_after_captures, waits_after_replays;
};

// Objects that the API names by opaque pointers.
template <typename Handle, typename T>
class Handles {
 public:
  Handle add(T object) {
    const auto handle = reinterpret_cast<Handle>(++last_);  // NOLINT(performance-no-int-to-ptr)
    objects_.emplace(handle, std::move(object));
    return handle;
  }

  T& operator[](Handle handle) {
    const auto found = objects_.find(handle);
    if (found == objects_.end()) fail(cudaErrorInvalidResourceHandle, "a handle is null, or was destroyed");
    return found->second;
  }

  void remove(Handle handle) {
    (*this)[handle];
    objects_.erase(handle);
  }

 private:
  std::uintptr_t last_ = 0;
  std::map<Handle, T> objects_;
};

// All state of the emulated GPUs. Their work is done by whichever host thread waits for it, with `mutex` held.
class Driver {
 public:
  static Driver& get();
  // Forgets everything and reads the environment again, for the emulator's own tests.
  static void restart();

  // These fail as the driver does if there is no such GPU, and the last two also if it has faulted.
  void require_gpus() const;
  Gpu& gpu(int index);
  Gpu& current_gpu();
  Stream& stream(cudaStream_t handle);
  Gpu* owner_of(const void* address);

  void enqueue(Stream& stream, Work work);
  void enqueue_wait(Stream& stream, Stream& other, std::uint64_t position);
  void record_event(cudaEvent_t handle, Stream& stream);
  Work copy_node(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind);
  // Does the stream's work up to `position`, or as much as can be done without other host threads.
  bool poll(Stream& stream, std::uint64_t position);
  // These release `mutex` while they need other host threads.
  void finish(Stream& stream, std::uint64_t position);
  void finish(Gpu& gpu);
  void wait_for_others() { changed_.wait(mutex); }
  void wake_others() { changed_.notify_all(); }

  // For calls that a capture cannot record. They fail, and spoil the capture.
  void forbid_during_capture(const char* call);
  void forbid_during_capture(const char* call, Stream& stream);

  // For calls that may wait for the GPU with the driver's locks held, which keeps other threads from launching.
  void count_stalling_call() { counts.risked_deadlocks += lone_transfers > 0 ? 1 : 0; }
  void count_synchronization();
  void write_report() const;

  static inline thread_local int current_index = 0;
  static inline thread_local cudaError_t last_error = cudaSuccess;

  const Settings settings = Settings::from_environment();
  std::mutex mutex;
  Counts counts{};
  int lone_transfers = 0;  // NCCL's sends and receives whose other half has not been queued.
  Block block{settings};
  Arena pinned{std::nullopt};
  std::deque<Gpu> gpus;
  Handles<cudaStream_t, Stream*> streams;
  Handles<cudaEvent_t, Event> events;
  Handles<cudaGraph_t, Graph> graphs;
  Handles<cudaGraphExec_t, Graph> executables;
  Handles<cudaGraphNode_t, Node> nodes;

 private:
  Driver();
  static Driver*& instance();
  bool step(Stream& stream);
  bool advance(Stream& stream, std::uint64_t position);

  std::condition_variable_any changed_;
  Counts at_last_wait_{};
};

// Lets this thread touch the memory of some GPUs.
class Access {
 public:
  explicit Access(std::set<const Gpu*> gpus);
  Access(const Access&) = delete;
  ~Access();

 private:
  std::set<const Gpu*> gpus_;
};

// The body of every function of the API.
template <typename Body>
cudaError_t api_call(Body body) {
  Driver& driver = Driver::get();
  const std::lock_guard lock(driver.mutex);
  try {
    body(driver);
    return cudaSuccess;
  } catch (const Failure& failure) {
    print(failure);
    if (failure.code != cudaErrorNotReady) Driver::last_error = failure.code;
    return failure.code;
  }
}

}  // namespace emulator
