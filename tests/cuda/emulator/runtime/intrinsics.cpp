// Barriers, shuffles and asynchronous copies.
#include <algorithm>
#include <bit>
#include <cstring>

#include "runtime/arena.h"
#include "runtime/driver.h"

namespace emulator {
namespace {

struct ShuffleCall : WarpCall {
  std::uint64_t value;
  int operand;
  int width;
  std::uint64_t result;
};

struct BallotCall : WarpCall {
  bool predicate;
  unsigned result;
};

int source_lane(Shuffle kind, int lane, int operand, int width) {
  const int first = lane & -width;
  const int end = first + width;
  operand &= warpSize - 1;
  switch (kind) {
    case Shuffle::kUp:
      return lane - operand >= first ? lane - operand : lane;
    case Shuffle::kDown:
      return lane + operand < end ? lane + operand : lane;
    case Shuffle::kXor:
      return (lane ^ operand) < end ? lane ^ operand : lane;
    default:
      return first + (operand & (width - 1));
  }
}

template <Shuffle kKind>
void perform_shuffle(const WarpCall::Lanes& lanes, unsigned mask) {
  for (unsigned rest = mask; rest; rest &= rest - 1) {
    const int lane = std::countr_zero(rest);
    auto& call = static_cast<ShuffleCall&>(*lanes[lane]);
    const int source = source_lane(kKind, lane, call.operand, call.width);
    if (!(mask >> source & 1)) {
      Block::running()->fault(cudaErrorIllegalInstruction,
                              fmt::format("lane {} reads lane {}, which is outside mask {:#x}", lane, source, mask),
                              call.site);
    }
    call.result = static_cast<ShuffleCall&>(*lanes[source]).value;
  }
}

void perform_ballot(const WarpCall::Lanes& lanes, unsigned mask) {
  unsigned votes = 0;
  for (unsigned rest = mask; rest; rest &= rest - 1) {
    if (static_cast<BallotCall&>(*lanes[std::countr_zero(rest)]).predicate) votes |= rest & -rest;
  }
  for (unsigned rest = mask; rest; rest &= rest - 1)
    static_cast<BallotCall&>(*lanes[std::countr_zero(rest)]).result = votes;
}

}  // namespace

int synchronize_block(bool predicate, Site site) { return Block::running()->barrier(predicate, site); }

void synchronize_warp(unsigned mask, Site site) {
  WarpCall call{[](const WarpCall::Lanes&, unsigned) {}, mask, site};
  Block::running()->join(call);
}

std::uint64_t shuffle(Shuffle kind, unsigned mask, std::uint64_t value, int operand, int width, Site site) {
  static constexpr std::array kPerformers = {perform_shuffle<Shuffle::kIndex>, perform_shuffle<Shuffle::kUp>,
                                             perform_shuffle<Shuffle::kDown>, perform_shuffle<Shuffle::kXor>};
  Block& block = *Block::running();
  if (width < 1 || width > warpSize || (width & (width - 1))) {
    block.fault(cudaErrorIllegalInstruction, "a shuffle's width must be a power of two, up to 32", site);
  }
  ShuffleCall call{{kPerformers[static_cast<int>(kind)], mask, site}, value, operand, width};
  block.join(call);
  return call.result;
}

unsigned ballot(unsigned mask, bool predicate, Site site) {
  BallotCall call{{perform_ballot, mask, site}, predicate};
  Block::running()->join(call);
  return call.result;
}

void trap(Site site) { Block::running()->fault(cudaErrorLaunchFailure, "trap", site); }

void* dynamic_shared_memory() { return Block::running()->shared_memory().data(); }

// A copy may land at any time until it is waited for, so its target holds neither the old bytes nor the new.
void start_copy(void* to, const void* from, std::size_t bytes, std::size_t zeros, Site site) {
  Block& block = *Block::running();
  if ((bytes != 4 && bytes != 8 && bytes != 16) || zeros > bytes) {
    block.fault(cudaErrorIllegalInstruction, "an asynchronous copy takes 4, 8 or 16 bytes", site);
  }
  if ((reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from)) & (bytes - 1)) {
    block.fault(cudaErrorMisalignedAddress, "an asynchronous copy is not aligned to its size", site);
  }
  const std::span<std::byte> shared = block.shared_memory();
  const auto is_shared = [&](const void* address) {
    return address >= shared.data() && address < shared.data() + shared.size();
  };
  if (!is_shared(to) || is_shared(from)) {
    block.fault(cudaErrorIllegalAddress, "an asynchronous copy goes from global to dynamic shared memory", site);
  }
  AsyncCopy copy{static_cast<std::byte*>(to), {}, bytes, block.thread().committed_groups, site};
  std::copy_n(static_cast<const std::byte*>(from), bytes - zeros, copy.data.begin());
  std::fill_n(copy.to, bytes, kPoison);
  block.thread().copies.push_back(copy);
  Driver::get().counts.copied_bytes += bytes - zeros;
}

void commit_copies() { ++Block::running()->thread().committed_groups; }

void finish_copies(std::size_t pending_groups) {
  Block::Thread& thread = Block::running()->thread();
  auto copy = thread.copies.begin();
  for (; copy != thread.copies.end() && copy->group + pending_groups < thread.committed_groups; ++copy) {
    std::memcpy(copy->to, copy->data.data(), copy->bytes);
    thread.has_published = false;
  }
  thread.copies.erase(thread.copies.begin(), copy);
}

}  // namespace emulator
