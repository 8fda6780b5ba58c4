#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <map>
#include <span>
#include <vector>

#include "device/cuda/commands.h"
#include "device/cuda/heap.h"

namespace outrider::cuda {

// Host memory that the GPU can copy by itself. If the driver will not pin any, it is ordinary memory, and copies are
// slower. Pinning is slow, so a block is handed out again once nobody holds it.
class PinnedPool {
 public:
  Memory take(std::size_t bytes);

 private:
  std::multimap<std::size_t, Memory> blocks_;
};

// Carries batches, tokens and other small data to the GPU, in one copy for many operations. Equal sequences of sizes
// get equal addresses, which lets a pass's launches be replayed.
class Staging {
 public:
  Staging(Heap& heap, PinnedPool& pinned) : heap_(&heap), pinned_(&pinned) {}

  // Where the GPU will find these bytes, from the copies of the next `send` until `clear`.
  const std::byte* add(std::span<const std::byte> bytes);
  void send(std::vector<Command>& commands);
  // The stream's order protects the GPU's side. The host's goes into `sources`, to be held until the copies are done.
  void clear(std::vector<Memory>& sources);

  std::size_t used() const { return used_; }

 private:
  struct Page {
    Memory host;
    Memory device;
    std::size_t bytes = 0;
    std::size_t used = 0;
    std::size_t unsent_begin = 0;
    std::size_t unsent_end = 0;
  };

  Page& page_with_room(std::size_t bytes);

  Heap* heap_;
  PinnedPool* pinned_;
  std::vector<Page> pages_;
  std::size_t used_ = 0;
};

}  // namespace outrider::cuda
