#include "runtime/arena.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "runtime/failure.h"
#include "runtime/settings.h"

namespace emulator {
namespace {

constexpr std::size_t kSpan = std::size_t{256} << 30;
constexpr std::size_t kAlignment = 256;  // All that cudaMalloc promises.
constexpr std::size_t kPoisonFileBytes = 4 << 20;
constexpr std::size_t kSureClosings = 1000;
constexpr std::size_t kClosingInterval = 101;
constexpr int kReadWrite = PROT_READ | PROT_WRITE;
const std::size_t kPage = getpagesize();

std::size_t round_up(std::size_t bytes, std::size_t unit) { return (bytes + unit - 1) / unit * unit; }

std::span<std::byte> pages_of(std::byte* allocation, std::size_t bytes) {
  return {allocation - reinterpret_cast<std::uintptr_t>(allocation) % kPage, round_up(bytes, kPage)};
}

std::byte* map(void* address, std::size_t bytes, int access, int file = -1) {
  const int flags = MAP_PRIVATE | MAP_NORESERVE | (address ? MAP_FIXED : 0) | (file < 0 ? MAP_ANONYMOUS : 0);
  void* mapped = mmap(address, bytes, access, flags, file, 0);
  if (mapped == MAP_FAILED) fail(cudaErrorMemoryAllocation, "the host cannot map {} bytes", bytes);
  return static_cast<std::byte*>(mapped);
}

// Private mappings of this file are poisoned without being touched, so a large cache costs nothing.
int poison_file() {
  static const int file = [] {
    const int made = memfd_create("poison", MFD_CLOEXEC);
    const std::vector<std::byte> poison(kPoisonFileBytes, kPoison);
    if (write(made, poison.data(), poison.size()) != std::ssize(poison))
      fail(cudaErrorMemoryAllocation, "the host cannot make a file in memory");
    return made;
  }();
  return file;
}

// A process has few keys, so they outlive the arenas.
int key_of(int gpu) {
  static std::array<std::optional<int>, kMostGpus> keys;
  if (!keys[gpu]) keys[gpu] = pkey_alloc(0, PKEY_DISABLE_ACCESS);
  return *keys[gpu];
}

}  // namespace

bool is_poison(const std::byte* first, const std::byte* end) {
  return first == end || (*first == kPoison && std::memcmp(first, first + 1, end - first - 1) == 0);
}

Arena::Arena(std::optional<int> gpu)
    : is_private_(gpu.has_value()),
      key_(gpu ? key_of(*gpu) : -1),
      base_(map(nullptr, kSpan, PROT_NONE)),
      cursor_(base_ + kPage) {}

Arena::~Arena() { munmap(base_, kSpan); }

std::byte* Arena::find_room(std::size_t bytes) {
  for (std::byte* first : {cursor_, base_ + kPage}) {
    for (auto next = allocations_.lower_bound(first); next != allocations_.end(); ++next) {
      const std::span<std::byte> taken = pages_of(next->first, next->second);
      if (first + bytes + kPage <= taken.data()) break;
      first = taken.data() + taken.size() + kPage;
    }
    if (first + bytes + kPage <= base_ + kSpan) return first;
  }
  throw Failure{cudaErrorMemoryAllocation};
}

std::byte* Arena::allocate(std::size_t bytes) {
  if (bytes > kSpan) throw Failure{cudaErrorMemoryAllocation};
  const std::size_t mapped = round_up(bytes, kPage);
  std::byte* first = find_room(mapped);
  for (std::size_t offset = 0; offset < mapped; offset += kPoisonFileBytes) {
    map(first + offset, std::min(kPoisonFileBytes, mapped - offset), is_private_ && !is_open_ ? PROT_NONE : kReadWrite,
        poison_file());
  }
  if (key_ >= 0) pkey_mprotect(first, mapped, kReadWrite, key_);
  cursor_ = first + mapped + kPage;
  return allocations_.emplace(first + mapped - round_up(bytes, kAlignment), bytes).first->first;
}

std::size_t Arena::free(const void* allocation) {
  const auto found = allocations_.find(allocation);
  if (found == allocations_.end()) fail(cudaErrorInvalidValue, "{} is freed, but is not allocated", allocation);
  const std::size_t bytes = found->second;
  const std::span<std::byte> pages = pages_of(found->first, bytes);
  map(pages.data(), pages.size(), PROT_NONE);
  allocations_.erase(found);
  return bytes;
}

bool Arena::covers(const void* address) const { return address >= base_ && address < base_ + kSpan; }

bool Arena::holds(const void* first, std::size_t bytes) const {
  const auto next = allocations_.upper_bound(first);
  if (next == allocations_.begin()) return false;
  const auto& [start, size] = *std::prev(next);
  return bytes <= size && static_cast<const std::byte*>(first) + bytes <= start + size;
}

std::optional<std::size_t> Arena::find_overrun() const {
  for (const auto& [start, bytes] : allocations_) {
    if (!is_poison(start + bytes, start + round_up(bytes, kAlignment))) return bytes;
  }
  return std::nullopt;
}

void Arena::set_access(bool is_open) const {
  if (key_ >= 0) {
    pkey_set(key_, is_open ? 0 : PKEY_DISABLE_ACCESS);
  } else if (is_private_) {
    // This takes far longer than a small kernel, so a long run closes only now and then.
    if (!is_open && ++closings_ > kSureClosings && closings_ % kClosingInterval != 0) return;
    if (std::exchange(is_open_, is_open) == is_open) return;
    for (const auto& [start, bytes] : allocations_) {
      const std::span<std::byte> pages = pages_of(start, bytes);
      mprotect(pages.data(), pages.size(), is_open ? kReadWrite : PROT_NONE);
    }
  }
}

}  // namespace emulator
