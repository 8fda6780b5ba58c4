#include "runtime/block.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "runtime/arena.h"

uint3 threadIdx;
uint3 blockIdx;
dim3 blockDim;
dim3 gridDim;

namespace emulator {
namespace {

// Boost's public fiber unwinds a stack that is abandoned, which cannot be done from a signal handler.
using boost::context::detail::fcontext_t;
using boost::context::detail::jump_fcontext;
using boost::context::detail::make_fcontext;
using boost::context::detail::transfer_t;

constexpr std::size_t kGuardBytes = 64 << 10;
constexpr std::size_t kSharedBytes = 256 << 10;
constexpr std::size_t kSharedAlignment = 128;
constexpr std::size_t kStackBytes = 128 << 10;
constexpr std::size_t kSharedEnd = kGuardBytes + kSharedBytes;
constexpr std::size_t kMappingBytes = kSharedEnd + kMostThreads * (kGuardBytes + kStackBytes);

// Each jump carries the place where the fiber that it leaves wants to be saved.
void save(transfer_t from) {
  if (from.data) *static_cast<fcontext_t*>(from.data) = from.fctx;
}

std::uint64_t volume(dim3 size) { return std::uint64_t{size.x} * size.y * size.z; }

uint3 coordinates(std::uint64_t index, dim3 size) {
  return make_uint3(index % size.x, index / size.x % size.y, index / size.x / size.y);
}

unsigned low_bits(std::size_t count) { return count >= 32 ? ~0U : (1U << count) - 1; }

}  // namespace

void Block::Unmap::operator()(std::byte* mapping) const { munmap(mapping, kMappingBytes); }

Block::Block(const Settings& settings) : settings_(settings), random_(settings.seed) {
  void* mapping = mmap(nullptr, kMappingBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) fail(cudaErrorMemoryAllocation, "the host cannot map the threads' stacks");
  mapping_.reset(static_cast<std::byte*>(mapping));
  mprotect(mapping_.get() + kGuardBytes, kSharedBytes, PROT_READ | PROT_WRITE);
}

std::optional<Failure> Block::run(const Launch& launch) {
  launch_ = &launch;
  gridDim = launch.grid;
  blockDim = launch.block;
  const std::size_t padded = (launch.shared_bytes + kSharedAlignment - 1) / kSharedAlignment * kSharedAlignment;
  shared_ = {mapping_.get() + kSharedEnd - padded, launch.shared_bytes};
  threads_.resize(volume(blockDim));
  for (unsigned i = 0; i < threads_.size(); ++i) threads_[i].index = coordinates(i, blockDim);

  // A stride that has no factor in common with the count visits every block once.
  const std::uint64_t count = volume(gridDim);
  std::uint64_t stride = random_() % count;
  while (std::gcd(stride, count) != 1) ++stride;
  running_ = this;
  for (std::uint64_t done = 0, index = random_() % count; done < count && !fault_; ++done) {
    blockIdx = coordinates(index, gridDim);
    run_block();
    index = (index + stride) % count;
  }
  running_ = nullptr;
  return std::exchange(fault_, std::nullopt);
}

void Block::run_block() {
  std::byte* padded_end = mapping_.get() + kSharedEnd;
  std::fill(shared_.data(), padded_end, kPoison);
  for (Thread& thread : threads_) {
    thread.context = nullptr;
    thread.copies.clear();
    thread.has_published = true;
  }
  for (unsigned first = 0; first < threads_.size(); first += warpSize) {
    warps_[first / warpSize].present = low_bits(threads_.size() - first);
  }
  stacks_taken_ = finished_ = 0;
  wake_all();
  choose_thread();
  switch_from(launcher_);
  if (!fault_ && !is_poison(shared_.data() + shared_.size(), padded_end)) {
    fault_ = {cudaErrorIllegalAddress, fmt::format("wrote past its {} bytes of shared memory", shared_.size())};
  }
}

void Block::wake_all() {
  const std::size_t warps = (threads_.size() + warpSize - 1) / warpSize;
  for (Warp& warp : std::span(warps_).first(warps)) {
    warp.ready = warp.present;
    warp.waiting = 0;
  }
  ready_warps_ = low_bits(warps);
  barrier_ = {};
  is_descending_ = random_() % 2;
  lane_rotation_ = static_cast<int>(random_() % warpSize);
  warp_rotation_ = static_cast<int>(random_() % warps);
  current_warp_ = pick(ready_warps_, warp_rotation_);
}

unsigned Block::pick(unsigned candidates, int rotation) const {
  const unsigned rotated = std::rotr(candidates, rotation);
  return ((is_descending_ ? 31 - std::countl_zero(rotated) : std::countr_zero(rotated)) + rotation) % 32;
}

void Block::choose_thread() {
  if (!warps_[current_warp_].ready) {
    ready_warps_ &= ~(1U << current_warp_);
    if (!ready_warps_) report_deadlock();
    current_warp_ = pick(ready_warps_, warp_rotation_);
  }
  const unsigned lane = pick(warps_[current_warp_].ready, lane_rotation_);
  warps_[current_warp_].ready &= ~(1U << lane);
  current_ = current_warp_ * warpSize + lane;
  threadIdx = thread().index;
}

std::byte* Block::take_stack() {
  std::byte* top = mapping_.get() + kSharedEnd + (stacks_taken_ + 1) * (kGuardBytes + kStackBytes);
  if (stacks_taken_ == stacks_made_) {
    mprotect(top - kStackBytes, kStackBytes, PROT_READ | PROT_WRITE);
    ++stacks_made_;
  }
  // Staggered, or the tops of all stacks would compete for the same lines of the cache.
  return top - stacks_taken_++ % 64 * 448;
}

void Block::switch_from(fcontext_t& saved) {
  const fcontext_t next =
      thread().context ? thread().context : make_fcontext(take_stack(), kStackBytes / 2, enter_fiber);
  save(jump_fcontext(next, &saved));
}

void Block::suspend() {
  Thread& self = thread();
  choose_thread();
  if (&self != &thread()) switch_from(self.context);
}

void Block::enter_fiber(transfer_t from) {
  save(from);
  Block& block = *running_;
  // Threads that never wait all run on one stack.
  do {
    block.launch_->kernel.run_thread();
    block.finish_thread();
  } while (!block.thread().context);
  jump_fcontext(block.thread().context, nullptr);
}

void Block::finish_thread() {
  if (!thread().copies.empty()) {
    fault(cudaErrorLaunchFailure, "ended without waiting for an asynchronous copy", thread().copies.front().site);
  }
  if (++finished_ == threads_.size()) leave();
  choose_thread();
}

int Block::barrier(bool predicate, Site site) {
  if (barrier_.arrived++ == 0) barrier_.site = site;
  if (site != barrier_.site) {
    fault(cudaErrorIllegalInstruction,
          fmt::format("divergent barrier: others wait at {}:{}", barrier_.site.file, barrier_.site.line), site);
  }
  barrier_.votes += predicate;
  if (barrier_.arrived == threads_.size()) {
    last_votes_ = barrier_.votes;
    wake_all();
  }
  suspend();
  return last_votes_;
}

void Block::join(WarpCall& call) {
  Warp& warp = warps_[current_warp_];
  const unsigned lane = current_ % warpSize;
  if (!(call.mask >> lane & 1)) {
    fault(cudaErrorIllegalInstruction, fmt::format("mask {:#x} leaves out the calling lane", call.mask), call.site);
  }
  const unsigned mask = call.mask & warp.present;
  warp.calls[lane] = &call;
  warp.waiting |= 1U << lane;
  bool is_complete = (warp.waiting & mask) == mask;
  for (unsigned rest = mask; rest && is_complete; rest &= rest - 1) {
    const WarpCall& other = *warp.calls[std::countr_zero(rest)];
    is_complete = other.mask == call.mask && other.perform == call.perform;
  }
  if (is_complete) {
    call.perform(warp.calls, mask);
    warp.waiting &= ~mask;
    warp.ready |= mask & ~(1U << lane);
  } else {
    suspend();
  }
}

void Block::report_deadlock() {
  for (unsigned i = 0; i < threads_.size(); ++i) {
    const Warp& warp = warps_[i / warpSize];
    if (!(warp.waiting >> i % warpSize & 1)) continue;
    const WarpCall& call = *warp.calls[i % warpSize];
    threadIdx = threads_[i].index;
    fault(cudaErrorIllegalInstruction,
          fmt::format("not all lanes of mask {:#x} make the same call with that mask", call.mask), call.site);
  }
  fault(cudaErrorIllegalInstruction, fmt::format("missed barrier: {} threads ended before it", finished_),
        barrier_.site);
}

void Block::fault(cudaError_t code, std::string_view what, std::optional<Site> site) {
  fault_ = {code, fmt::format("{}{}, in thread ({}, {}, {}) of block ({}, {}, {})",
                              site ? fmt::format("{}:{}: ", site->file, site->line) : "", what, threadIdx.x,
                              threadIdx.y, threadIdx.z, blockIdx.x, blockIdx.y, blockIdx.z)};
  leave();
}

void Block::leave() {
  jump_fcontext(launcher_, nullptr);
  __builtin_unreachable();
}

}  // namespace emulator
