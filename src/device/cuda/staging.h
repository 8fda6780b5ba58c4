#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <span>
#include <vector>

#include "device/cuda/heap.h"

namespace outrider::cuda {

// Host memory that the GPU can copy by itself. If the driver will not pin any, it is ordinary memory, and copies are
// slower.
Memory allocate_pinned(std::size_t bytes);

// Carries plans, tokens and other small data to the GPU, in one copy for many operations. Equal steps get equal
// addresses, which lets their launches be replayed.
class Staging {
 public:
  explicit Staging(Heap& heap) : heap_(&heap) {}

  // Where the GPU will find these bytes, from the next `send` until `clear`.
  const std::byte* add(std::span<const std::byte> bytes);
  void send(cudaStream_t stream);
  // Only once the stream has finished.
  void clear();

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
  std::vector<Page> pages_;
  std::size_t used_ = 0;
};

}  // namespace outrider::cuda
