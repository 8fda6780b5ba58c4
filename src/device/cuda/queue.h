#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <unordered_set>
#include <vector>

#include "device/cuda/graph_cache.h"
#include "device/cuda/heap.h"
#include "device/cuda/staging.h"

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

// A device's work, in order, on one stream. Launches are held back until there is a batch of them, which is then
// started after one copy of its staged data, and as a graph if it has been seen before.
class Queue {
 public:
  // Called again and again while the queue is waited for, with the seconds so far. It may throw to end the wait.
  using Watchdog = std::function<void(double seconds)>;

  // A loader's queue has a parent, which shares its heap. It may take the parent's turn, and never the reverse.
  Queue(std::shared_ptr<Heap> heap, const GpuTraits& traits, bool use_graphs, std::weak_ptr<Queue> parent = {});
  ~Queue();

  const std::shared_ptr<Heap>& heap() const { return heap_; }
  const GpuTraits& traits() const { return traits_; }

  // Held for a whole operation, and needed for all methods below.
  [[nodiscard]] std::unique_lock<std::mutex> take_turn();

  void push(const Launch& launch);
  // Keeps the batch that is being gathered from becoming a graph.
  void forgo_graph() { forgoes_graph_ = true; }
  // Copies values to the GPU for later launches. They last until `epoch` changes, which it never does within a turn
  // except by `synchronize`. Null for none.
  template <typename Range>
  const typename Range::value_type* stage(const Range& values) {
    if (values.empty()) return nullptr;
    return reinterpret_cast<const typename Range::value_type*>(staging_.add(std::as_bytes(std::span(values))));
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

  // Starts all that was pushed, and returns the stream for more.
  cudaStream_t flush();
  void synchronize();
  void set_watchdog(Watchdog watchdog) { watchdog_ = std::move(watchdog); }

 private:
  void wait();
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
  Staging staging_;
  std::optional<GraphCache> graphs_;
  std::vector<Launch> batch_;
  bool forgoes_graph_ = false;
  std::unordered_set<const void*> loaded_kernels_;
  std::unordered_set<const void*> large_kernels_;
  Memory landing_;  // Pinned, for small results.
  std::optional<Heap::Ticket> ticket_;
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
