#include "device/cuda/staging.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "device/cpu/memory.h"
#include "device/cuda/driver_gate.h"
#include "device/cuda/kernels/launch.h"
#include "device/cuda/status.h"

namespace outrider::cuda {
namespace {

constexpr std::size_t kSmallestPage = 256 << 10;
constexpr std::size_t kLargestKeptBlock = 8 << 20;
constexpr std::size_t kAlignment = 16;

void free_pinned(std::byte* data) {
  const StallingCall stalling;
  succeeded(cudaFreeHost(data));
}

Memory allocate_pinned(std::size_t bytes) {
  const StallingCall stalling;
  void* data = nullptr;
  if (!succeeded(cudaMallocHost(&data, bytes))) return cpu::map_memory(bytes);
  return {static_cast<std::byte*>(data), free_pinned};
}

}  // namespace

Memory PinnedPool::take(std::size_t bytes) {
  if (bytes > kLargestKeptBlock) return allocate_pinned(bytes);
  bytes = std::bit_ceil(std::max(bytes, kSmallestPage));
  for (auto [next, end] = blocks_.equal_range(bytes); next != end; ++next) {
    if (next->second.use_count() == 1) return next->second;
  }
  return blocks_.emplace(bytes, allocate_pinned(bytes))->second;
}

const std::byte* Staging::add(std::span<const std::byte> bytes) {
  const std::size_t room = round_up(bytes.size(), kAlignment);
  Page& page = page_with_room(room);
  if (!page.host) page.host = pinned_->take(page.bytes);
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
  pages_.push_back({nullptr, heap_->allocate(size), size});
  return pages_.back();
}

void Staging::send(std::vector<Command>& commands) {
  for (Page& page : pages_) {
    if (page.unsent_end <= page.unsent_begin) continue;
    commands.emplace_back(Copy{page.device.get() + page.unsent_begin, page.host.get() + page.unsent_begin,
                               page.unsent_end - page.unsent_begin, cudaMemcpyHostToDevice});
    page.unsent_begin = page.used;
  }
}

void Staging::clear(std::vector<Memory>& sources) {
  for (Page& page : pages_) {
    if (page.host) sources.push_back(std::move(page.host));
    page.used = page.unsent_begin = page.unsent_end = 0;
  }
  used_ = 0;
}

}  // namespace outrider::cuda
