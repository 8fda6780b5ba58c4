#include "device/cpu/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "base/error.h"

namespace outrider::cpu {
namespace {

constexpr std::size_t kHugePage = 2 << 20;
#ifdef OUTRIDER_ADDRESS_SANITIZER
// The sanitizer sees overruns only of blocks that come from the heap one by one.
constexpr bool kKeepsBlocksApart = true;
#else
constexpr bool kKeepsBlocksApart = false;
#endif
constexpr std::size_t kSmallestMapping = kKeepsBlocksApart ? 32 << 20 : 256 << 10;
constexpr std::size_t kAlignment = 128;
constexpr std::size_t kArenaBytes = 64 << 20;

[[noreturn]] void out_of_memory(std::size_t bytes) {
  fail("out of memory while asking for {} MiB; raise the memory limit, or use a smaller model or cache",
       divide_up(bytes, std::size_t{1} << 20));
}

}  // namespace

Memory map_memory(std::size_t bytes) {
  if (bytes < kSmallestMapping) {
    void* block = std::aligned_alloc(kAlignment, round_up(bytes + 1, kAlignment));
    if (block == nullptr) out_of_memory(bytes);
    return {static_cast<std::byte*>(std::memset(block, 0, bytes)), std::free};
  }
  const std::size_t length = bytes + kHugePage;
  void* mapping = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) out_of_memory(bytes);
  const auto address = reinterpret_cast<std::uintptr_t>(mapping);
  std::byte* aligned = static_cast<std::byte*>(mapping) + (round_up(address, kHugePage) - address);
  // Streaming weights through small pages costs a page walk every 4 KiB, which is dear in a virtual machine.
  madvise(aligned, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {aligned, [mapping, length](std::byte* /*aligned*/) { munmap(mapping, length); }};
}

Memory WeightArena::allocate(std::size_t bytes) {
  if (kKeepsBlocksApart || bytes > kArenaBytes / 4) return map_memory(bytes);
  if (!chunk_ || used_ + bytes > capacity_) {
    // Chunks grow, so that a small adapter stays small.
    capacity_ = std::clamp(4 * std::max(capacity_, bytes), kAlignment, kArenaBytes);
    chunk_ = map_memory(capacity_);
    used_ = 0;
  }
  Memory part(chunk_, chunk_.get() + used_);
  used_ += round_up(bytes, kAlignment);
  return part;
}

void Workspace::grow(std::size_t bytes) {
  const std::size_t capacity = std::max(bytes, 2 * capacity_);
  memory_ = map_memory(capacity);
  capacity_ = capacity;
}

}  // namespace outrider::cpu
