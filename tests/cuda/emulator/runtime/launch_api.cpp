// Launches, and the limits on them.
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/driver.h"
#include "runtime/symbols.h"

namespace emulator {
namespace {

constexpr std::size_t kSharedBytesWithoutOptIn = 48 << 10;
constexpr std::size_t kMostParameterBytes = 4096;

void require_kernel_image(const Settings& settings) {
  if (settings.capability < 75) throw Failure{cudaErrorNoKernelImageForDevice};
}

bool fits(dim3 size, dim3 most) {
  return size.x && size.y && size.z && size.x <= most.x && size.y <= most.y && size.z <= most.z;
}

void check_limits(const Launch& launch, const Gpu& gpu) {
  const auto& [kernel, grid, block, shared_bytes] = launch;
  const unsigned threads = block.x * block.y * block.z;
  if (!fits(grid, {0x7fffffff, 65535, 65535}))
    fail(cudaErrorInvalidConfiguration, "a grid of {} x {} x {} blocks", grid.x, grid.y, grid.z);
  if (!fits(block, {kMostThreads, kMostThreads, 64}) || threads > kMostThreads) {
    fail(cudaErrorInvalidConfiguration, "a block of {} x {} x {} threads", block.x, block.y, block.z);
  }
  if (const unsigned bound = launch_bound(kernel.entry); bound && threads > bound) {
    fail(cudaErrorInvalidValue, "{} threads, but __launch_bounds__ allows {}", threads, bound);
  }
  if (kernel.parameter_bytes > kMostParameterBytes)
    fail(cudaErrorInvalidValue, "{} bytes of parameters", kernel.parameter_bytes);
  const auto opted = gpu.shared_limits.find(kernel.entry);
  const std::size_t limit = opted == gpu.shared_limits.end() ? kSharedBytesWithoutOptIn : opted->second;
  if (shared_bytes > limit)
    fail(cudaErrorInvalidValue, "{} bytes of shared memory, but its limit on this GPU is {}", shared_bytes, limit);
}

// Nothing can keep a kernel from the host's memory here, so its arguments are searched for pointers to it.
void check_arguments(Driver& driver, const BoundKernel& kernel) {
  for (const void* word : kernel.words) {
    const auto address = reinterpret_cast<std::uintptr_t>(word);
    if (address >> 32 == 0 || driver.owner_of(word) || driver.pinned.covers(word)) continue;
    unsigned char is_resident = 0;
    void* page = const_cast<char*>(static_cast<const char*>(word)) - address % getpagesize();
    if (mincore(page, 1, &is_resident) == 0)
      fail(cudaErrorIllegalAddress, "an argument points to pageable host memory");
  }
}

void execute(Driver& driver, const Gpu& gpu, const Launch& launch) {
  if (driver.counts.kernels++ == driver.settings.fault_after)
    fail(cudaErrorLaunchFailure, "the fault that OUTRIDER_EMULATED_FAULT_AFTER asks for");
  check_arguments(driver, launch.kernel);
  std::set<const Gpu*> reachable = gpu.peers;
  reachable.insert(&gpu);
  const Access access(std::move(reachable));
  if (const std::optional<Failure> fault = driver.block.run(launch)) throw Failure(*fault);
  if (const auto bytes = gpu.memory.find_overrun())
    fail(cudaErrorIllegalAddress, "wrote past an allocation of {} bytes", *bytes);
}

template <typename Body>
void naming_kernel(const void* entry, Body body) {
  try {
    body();
  } catch (Failure& failure) {
    if (!failure.explanation.empty())
      failure.explanation = fmt::format("{}: {}", function_name(entry), failure.explanation);
    throw;
  }
}

}  // namespace

cudaError_t launch(const cudaLaunchConfig_t& config, BoundKernel kernel) {
  return api_call([&](Driver& driver) {
    Stream& stream = driver.stream(config.stream);
    const Gpu& gpu = driver.current_gpu();
    Launch launch{std::move(kernel), config.gridDim, config.blockDim, config.dynamicSmemBytes};
    naming_kernel(launch.kernel.entry, [&] {
      if (stream.gpu != &gpu) fail(cudaErrorInvalidResourceHandle, "its stream is not on this thread's current GPU");
      require_kernel_image(driver.settings);
      check_limits(launch, gpu);
    });
    if (!stream.capture) ++driver.counts.launches;
    driver.enqueue(stream, {Work::Kind::kKernel, [&driver, &gpu, launch = std::move(launch)] {
                              naming_kernel(launch.kernel.entry, [&] { execute(driver, gpu, launch); });
                              return true;
                            }});
  });
}

}  // namespace emulator

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*kernel*/) {
  return emulator::api_call([&](emulator::Driver& driver) {
    driver.current_gpu();
    emulator::require_kernel_image(driver.settings);
    *attributes = {driver.settings.capability, driver.settings.capability};
  });
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  return emulator::api_call([&](emulator::Driver& driver) {
    emulator::Gpu& gpu = driver.current_gpu();
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return;
    const std::size_t most = driver.settings.most_shared_bytes();
    if (static_cast<std::size_t>(value) > most) {
      emulator::fail(cudaErrorInvalidValue, "{}: {} bytes of shared memory, but this GPU has {}",
                     emulator::function_name(kernel), value, most);
    }
    gpu.shared_limits[kernel] = value;
  });
}
