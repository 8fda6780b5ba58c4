#include "device/cuda/heap.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"
#include "device/cuda/driver_gate.h"
#include "device/cuda/kernels/launch.h"
#include "device/cuda/status.h"

namespace outrider::cuda {
namespace {

constexpr std::size_t kSmallestBlock = 512;
constexpr std::size_t kLargestSpareBlock = 4 << 20;
constexpr std::size_t kMostSpareBytes = 64 << 20;

// Small blocks come in eight sizes to a power of two, so that a spare one is likely to fit.
std::size_t block_size(std::size_t bytes) {
  if (bytes > kLargestSpareBlock) return bytes;
  return round_up(std::max(bytes, kSmallestBlock), std::max(std::bit_floor(bytes) / 8, kSmallestBlock));
}

}  // namespace

// The rest of the process and the system live in this memory too, and what the GPU has cannot be swapped out.
DeviceMemory integrated_memory(std::int64_t total, const HostMemory& host) {
  constexpr std::int64_t kLeastForHost = 1 << 30;
  const std::int64_t limit = std::min(total, host.limit);
  const std::int64_t for_host = std::max(limit / 16, kLeastForHost);
  return {limit, std::clamp<std::int64_t>(host.available - for_host, 0, limit), false, true};
}

Heap::~Heap() {
  // Every queue has ended its work, so nothing is set aside.
  std::vector<std::byte*> unwanted;
  drop_spare_blocks(unwanted);
  give_back(unwanted);
}

DeviceMemory Heap::memory() const {
  std::size_t available = 0;
  std::size_t total = 0;
  const std::scoped_lock lock(mutex_);
  check(cudaSetDevice(gpu_), "choosing the GPU");
  check(cudaMemGetInfo(&available, &total), "asking how much memory is free");
  DeviceMemory memory{static_cast<std::int64_t>(total), static_cast<std::int64_t>(available), false};
  int is_integrated = 0;
  check(cudaDeviceGetAttribute(&is_integrated, cudaDevAttrIntegrated, gpu_), "describing the GPU");
  if (is_integrated != 0) memory = integrated_memory(memory.limit, host_memory());
  memory.available += static_cast<std::int64_t>(spare_bytes_);
  for (const Block& block : set_aside_) memory.available += static_cast<std::int64_t>(block.bytes);
  return memory;
}

Memory Heap::try_allocate(std::size_t bytes) {
  bytes = block_size(bytes);
  std::byte* data = take(bytes);
  if (data == nullptr) return nullptr;
  return {data, [heap = shared_from_this(), bytes](std::byte* block) { heap->release(block, bytes); }};
}

Memory Heap::allocate(std::size_t bytes) {
  if (Memory block = try_allocate(bytes)) return block;
  const DeviceMemory state = memory();
  fail(
      "GPU {} is out of memory: {} more is needed, and {} of {} is free; stop other programs that use it, or need less "
      "with --quantization, --tensor-parallel-size, or a lower --max-num-batched-tokens or --gpu-memory-utilization",
      gpu_, describe_bytes(static_cast<std::int64_t>(bytes)), describe_bytes(state.available),
      describe_bytes(state.limit));
}

std::byte* Heap::take(std::size_t bytes) {
  if (const std::scoped_lock lock(mutex_); spare_.contains(bytes)) {
    spare_bytes_ -= bytes;
    return spare_.extract(bytes).mapped();
  }
  check(cudaSetDevice(gpu_), "choosing the GPU");
  const StallingCall stalling;
  while (true) {
    void* data = nullptr;
    const cudaError_t status = cudaMalloc(&data, bytes);
    if (succeeded(status)) return static_cast<std::byte*>(data);
    if (status != cudaErrorMemoryAllocation) check(status, "allocating memory");
    std::vector<std::byte*> unwanted;
    std::unique_lock lock(mutex_);
    drop_spare_blocks(unwanted);
    lock.unlock();
    if (unwanted.empty()) return nullptr;
    give_back(unwanted);
  }
}

Heap::Ticket Heap::begin_work() {
  const std::scoped_lock lock(mutex_);
  working_.insert(++clock_);
  return clock_;
}

void Heap::end_work(Ticket ticket) {
  std::unique_lock lock(mutex_);
  working_.erase(ticket);
  collect(std::move(lock));
}

void Heap::release(std::byte* data, std::size_t bytes) {
  std::unique_lock lock(mutex_);
  set_aside_.push_back({data, bytes, ++clock_});
  collect(std::move(lock));
}

void Heap::collect(std::unique_lock<std::mutex> lock) {
  std::vector<std::byte*> unwanted;
  while (!set_aside_.empty() && (working_.empty() || set_aside_.front().released < *working_.begin())) {
    const Block block = set_aside_.front();
    set_aside_.pop_front();
    if (block.bytes > kLargestSpareBlock) {
      unwanted.push_back(block.data);
      continue;
    }
    // Starting afresh is rare, and clears out sizes that nobody asks for any more.
    if (spare_bytes_ + block.bytes > kMostSpareBytes) drop_spare_blocks(unwanted);
    spare_.emplace(block.bytes, block.data);
    spare_bytes_ += block.bytes;
  }
  lock.unlock();
  give_back(unwanted);
}

void Heap::drop_spare_blocks(std::vector<std::byte*>& unwanted) {
  for (const auto& [bytes, data] : spare_) unwanted.push_back(data);
  spare_.clear();
  spare_bytes_ = 0;
}

// This waits for the whole GPU, so the lock is not held. It fails only after a fault, which the next operation reports,
// or as the process ends.
void Heap::give_back(const std::vector<std::byte*>& unwanted) const {
  if (unwanted.empty() || !succeeded(cudaSetDevice(gpu_))) return;
  const StallingCall stalling;
  for (std::byte* data : unwanted) succeeded(cudaFree(data));
}

}  // namespace outrider::cuda
