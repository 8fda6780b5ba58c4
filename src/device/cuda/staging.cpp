#include "device/cuda/staging.h"

#include <algorithm>
#include <bit>

#include "device/cuda/driver_gate.h"
#include "device/cuda/kernels/launch.h"
#include "device/cuda/status.h"

namespace outrider::cuda {
namespace {

constexpr std::size_t kSmallestPage = 1 << 20;
constexpr std::size_t kSmallestEntry = 256;
constexpr std::size_t kLargestStep = 16 << 10;

// In coarse steps, so that an entry which grows a little with each token seldom moves those after it.
std::size_t room_for(std::size_t bytes) {
  return bytes > kLargestStep ? round_up(bytes, kLargestStep) : std::bit_ceil(std::max(bytes, kSmallestEntry));
}

void free_pinned(std::byte* data) {
  const StallingCall stalling;
  succeeded(cudaFreeHost(data));
}

}  // namespace

Memory allocate_pinned(std::size_t bytes) {
  const StallingCall stalling;
  void* data = nullptr;
  if (!succeeded(cudaMallocHost(&data, bytes))) return cpu::map_memory(bytes);
  return {static_cast<std::byte*>(data), free_pinned};
}

const std::byte* Staging::add(std::span<const std::byte> bytes) {
  const std::size_t room = room_for(bytes.size());
  Page& page = page_with_room(room);
  const std::size_t offset = page.used;
  std::ranges::copy(bytes, page.host.get() + offset);
  page.unsent_end = offset + bytes.size();
  page.used += room;
  used_ += room;
  return page.device.get() + offset;
}

Staging::Page& Staging::page_with_room(std::size_t bytes) {
  for (Page& page : pages_) {
    if (page.used + bytes <= page.bytes) return page;
  }
  const std::size_t size = std::bit_ceil(std::max({bytes, used_, kSmallestPage}));
  pages_.push_back({allocate_pinned(size), heap_->allocate(size), size});
  return pages_.back();
}

void Staging::send(cudaStream_t stream) {
  for (Page& page : pages_) {
    if (page.unsent_end <= page.unsent_begin) continue;
    check(cudaMemcpyAsync(page.device.get() + page.unsent_begin, page.host.get() + page.unsent_begin,
                          page.unsent_end - page.unsent_begin, cudaMemcpyHostToDevice, stream),
          "copying to the GPU");
    page.unsent_begin = page.used;
  }
}

void Staging::clear() {
  for (Page& page : pages_) page.used = page.unsent_begin = page.unsent_end = 0;
  used_ = 0;
}

}  // namespace outrider::cuda
