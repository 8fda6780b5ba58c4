// Allocations.
#include "runtime/driver.h"

using namespace emulator;

namespace {

// The driver hands out large allocations in whole pages of 2 MiB.
std::size_t footprint(std::size_t bytes) {
  const std::size_t unit = bytes > (1 << 20) ? 2 << 20 : 512;
  return (bytes + unit - 1) / unit * unit;
}

std::size_t free_bytes(Driver& driver) {
  const std::size_t used = driver.current_gpu().used_bytes;
  return driver.settings.profile == Profile::kOom ? 0 : driver.settings.memory_of(driver.current_gpu().index) - used;
}

void* allocate_on_gpu(Driver& driver, std::size_t bytes) {
  if (std::max(bytes, footprint(bytes)) > free_bytes(driver)) throw Failure{cudaErrorMemoryAllocation};
  if (bytes == 0) return nullptr;
  Gpu& gpu = driver.current_gpu();
  void* allocation = gpu.memory.allocate(bytes);
  gpu.used_bytes += footprint(bytes);
  ++driver.counts.allocations;
  return allocation;
}

void* allocate_on_host(Driver& driver, std::size_t bytes, bool is_supported) {
  driver.current_gpu();
  driver.forbid_during_capture("an allocation");
  driver.count_stalling_call();
  if (!is_supported) throw Failure{cudaErrorNotSupported};
  ++driver.counts.allocations;
  return bytes ? driver.pinned.allocate(bytes) : nullptr;
}

}  // namespace

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  return api_call([&](Driver& driver) {
    // The page cache has most of an integrated GPU's free memory, and gives it up only to an allocation.
    *free = free_bytes(driver) / (driver.settings.profile == Profile::kIntegrated ? 64 : 1);
    *total = driver.settings.memory_of(driver.current_gpu().index);
  });
}

cudaError_t cudaMalloc(void** pointer, std::size_t bytes) {
  return api_call([&](Driver& driver) {
    driver.forbid_during_capture("cudaMalloc");
    driver.count_stalling_call();
    *pointer = allocate_on_gpu(driver, bytes);
  });
}

cudaError_t cudaMallocAsync(void** pointer, std::size_t bytes, cudaStream_t stream) {
  return api_call([&](Driver& driver) {
    driver.stream(stream);
    if (!driver.settings.has_extras()) throw Failure{cudaErrorNotSupported};
    *pointer = allocate_on_gpu(driver, bytes);
  });
}

cudaError_t cudaMallocManaged(void** pointer, std::size_t bytes, unsigned /*flags*/) {
  return api_call([&](Driver& driver) { *pointer = allocate_on_host(driver, bytes, driver.settings.has_extras()); });
}

cudaError_t cudaHostAlloc(void** pointer, std::size_t bytes, unsigned /*flags*/) {
  return api_call([&](Driver& driver) {
    *pointer = allocate_on_host(driver, bytes, driver.settings.profile != Profile::kFailing);
  });
}

cudaError_t cudaMallocHost(void** pointer, std::size_t bytes) {
  return cudaHostAlloc(pointer, bytes, cudaHostAllocDefault);
}

cudaError_t cudaFree(void* pointer) {
  Gpu* owner = Driver::get().owner_of(pointer);
  if (!owner) return cudaFreeHost(pointer);  // Null, or managed.
  Driver::get().settings.hang_if_asked("cudaFree", owner->index);
  return api_call([&](Driver& driver) {
    driver.forbid_during_capture("cudaFree");
    driver.count_stalling_call();
    driver.finish(*owner);
    owner->used_bytes -= footprint(owner->memory.free(pointer));
  });
}

cudaError_t cudaFreeHost(void* pointer) {
  return api_call([&](Driver& driver) {
    Gpu& gpu = driver.current_gpu();
    if (!pointer) return;
    driver.forbid_during_capture("cudaFreeHost");
    driver.count_stalling_call();
    driver.finish(gpu);
    driver.pinned.free(pointer);
  });
}
