#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <unordered_set>
#include <vector>

#include "device/cuda/backlog.h"
#include "device/cuda/dispatcher.h"
#include "device/cuda/graph_cache.h"
#include "device/cuda/heap.h"
#include "device/cuda/staging.h"
#include "device/cuda/watchdog.h"

namespace outrider::cuda {

// Some rows of bytes in a GPU's memory.
struct Region {
  void* data = nullptr;
  std::size_t row_bytes = 0;
  std::size_t rows = 1;
  std::size_t pitch = 0;

  std::size_t bytes() const { return row_bytes * rows; }
  bool is_contiguous() const { return rows == 1 || pitch == row_bytes; }
};

// The end of a pass, and what must last until the GPU has come so far.
struct Fence {
  Event start;
  Event end;
  Heap::Ticket ticket = 0;
  std::vector<Memory> pinned;
  std::uint64_t position = 0;     // In the backlog.
  std::optional<double> seconds;  // That the pass took, once it is done.
};

// A device's work, in order, on one stream. Launches are held back until there is a batch of them, which is then
// started after a copy of its staged data. A pass that recurs is one batch, and starts as a graph, exchanges
// with other ranks included. The dispatcher may hold that back until the next wait.
class Queue {
 public:
  // A loader's queue has a parent, which shares its heap. It may take the parent's turn, and never the reverse.
  Queue(std::shared_ptr<Heap> heap, const GpuTraits& traits, bool use_graphs, std::weak_ptr<Queue> parent = {});
  ~Queue();

  const std::shared_ptr<Heap>& heap() const { return heap_; }
  const GpuTraits& traits() const { return traits_; }
  // Only to ask about. Work goes on the one that `flush` returns.
  cudaStream_t stream() const { return stream_.get(); }

  // Held for a whole operation, and needed for all methods below.
  [[nodiscard]] std::unique_lock<std::mutex> take_turn();

  void push(const Launch& launch);
  // This rank's half of an exchange. Outside a recorded pass it starts at once. Inside one, the ranks next meet when
  // the pass ends, so until then they must not wait for each other in any other way.
  void push_exchange(const Launch& launch);
  // Copy values to the GPU for later launches. They last until `epoch` changes, which it never does within a turn
  // except by `synchronize`. Null for none. The first is for what a launch's arguments point to, whose size must recur
  // if the pass does. The second is for what only other staged values point to.
  template <typename Range>
  const typename Range::value_type* stage(const Range& values) {
    return stage_in(arguments_, values);
  }
  template <typename Range>
  const typename Range::value_type* stage_indirect(const Range& values) {
    return stage_in(indirect_, values);
  }
  // For values whose number does not recur.
  template <typename Range>
  const DeviceSpan<typename Range::value_type>* stage_list(const Range& values) {
    return stage(std::array{DeviceSpan{stage_indirect(values), static_cast<int>(values.size())}});
  }
  std::uint64_t epoch() const { return epoch_; }

  // Throws Error only if there is no room even after queued work, the parent's too, has let go of its memory.
  Memory allocate(std::size_t bytes);
  // Both of these wait, so that any queue can use the memory.
  Memory allocate_zeros(std::size_t bytes);
  template <typename Range>
  Memory allocate_copy(const Range& values) {
    if (values.empty()) return nullptr;
    const std::size_t bytes = std::span(values).size_bytes();
    Memory memory = allocate(bytes);
    write(values.data(), {memory.get(), bytes});
    return memory;
  }

  // Both wait. The host's rows have no padding.
  void write(const void* source, const Region& target);
  void read(const Region& source, void* target);

  void hold_anyway(int passes) { dispatcher_.hold_anyway(passes); }
  void begin_pass(bool recurs);
  bool is_recording() const { return is_recording_; }
  // Copies to the host when the pass ends. The result can be read once the pass has been waited for.
  Memory read_later(const void* source, std::size_t bytes);
  std::shared_ptr<Fence> end_pass();
  void wait_for(const Fence& fence);

  // Starts all that was pushed, and returns the stream for more.
  cudaStream_t flush();
  void synchronize();
  // It is also called once after each wait.
  void set_watchdog(Watchdog watchdog) { watchdog_ = std::move(watchdog); }

  // All ranks call this at once. From then on, they must agree on which of their passes with exchanges recur.
  void connect(Peers& peers);
  // Takes the turn itself. It drops the exchanges of a pass that has not ended, waits for the others, and lets go of
  // the peers, the watchdog and the graphs, even if it throws.
  void disconnect();

 private:
  struct Reading {
    Memory landing;
    const void* source;
    std::size_t bytes;
  };

  template <typename Range>
  static const typename Range::value_type* stage_in(Staging& staging, const Range& values) {
    if (values.empty()) return nullptr;
    return reinterpret_cast<const typename Range::value_type*>(staging.add(std::as_bytes(std::span(values))));
  }

  void start_batch(bool ends_pass);
  void start_alone(std::span<const Launch> batch);
  void start_commands();
  Event record_later();
  void start_with_peers(std::span<const Launch> batch, std::span<const std::size_t> exchanges, bool ends_pass);
  void start_each(std::span<const Launch> launches);
  void send_staged();
  void make_room();
  void wait();
  void await(const Event& event);
  void retire_fence();
  void next_epoch(std::vector<Memory>& pinned);
  void begin_work();
  void load_kernel(const void* kernel);
  void allow_shared_memory(const Launch& launch);
  void copy(void* target, std::size_t target_pitch, const void* source, std::size_t source_pitch, const Region& shape,
            cudaMemcpyKind kind);

  std::shared_ptr<Heap> heap_;
  GpuTraits traits_;
  std::weak_ptr<Queue> parent_;
  std::mutex mutex_;
  Stream stream_;
  PinnedPool pinned_;
  Staging arguments_;
  Staging indirect_;
  std::vector<Event> spare_events_;  // None is destroyed, as a step's graph may still name it.
  std::optional<GraphCache> graphs_;
  Dispatcher dispatcher_;
  std::vector<Command> commands_;  // They come after the dispatcher's, and before the batch.
  std::vector<Launch> batch_;
  std::vector<std::size_t> exchanges_;  // Their places in the batch.
  Peers* peers_ = nullptr;
  bool has_met_peers_ = false;  // To decide on a graph, which they do once in a recorded pass.
  Backlog backlog_;
  bool is_in_pass_ = false;
  bool is_recording_ = false;
  Event pass_start_;
  std::vector<Reading> readings_;              // Of the current pass.
  std::vector<Memory> landings_;               // Of the current pass.
  std::deque<std::shared_ptr<Fence>> fences_;  // That have not been waited for.
  std::unordered_set<const void*> loaded_kernels_;
  std::unordered_set<const void*> large_kernels_;
  std::optional<Heap::Ticket> ticket_;  // For the work since the last fence.
  std::uint64_t epoch_ = 0;
  Watchdog watchdog_;
};

// Working memory that is kept from one operation to the next.
class Workspace {
 public:
  // Growing discards the contents.
  template <typename T = std::byte>
  T* reserve(Queue& queue, std::size_t count) {
    if (count * sizeof(T) > capacity_) grow(queue, count * sizeof(T));
    return pointer_to<T>(memory_);
  }

 private:
  void grow(Queue& queue, std::size_t bytes);

  Memory memory_;
  std::size_t capacity_ = 0;
};

}  // namespace outrider::cuda
