#pragma once

#include <cuda_runtime.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "base/rounding.h"

namespace outrider::cuda {

inline constexpr int kWarp = 32;
// Tensor cores multiply square tiles of this size. No other shape is used, so that every path rounds alike.
inline constexpr int kTile = 16;

// What memory holds. Tensor cores, or plain arithmetic for float32, multiply the first three.
enum class Element : int { kFloat32, kBFloat16, kFloat16, kFloat8E4M3, kFloat8E5M2, kInt8 };

constexpr int size_of(Element element) {
  return element == Element::kFloat32 ? 4 : element <= Element::kFloat16 ? 2 : 1;
}

// Turns x into limit * tanh(x / limit). Zero is no cap.
struct Cap {
  static constexpr Cap at(float limit) { return {limit, limit != 0 ? 1 / limit : 0}; }

  float limit = 0;
  float inverse = 0;
};

template <typename T>
struct DeviceSpan {
  const T* data = nullptr;
  int size = 0;
};

// What kernels are chosen by. Only `has_bfloat16` and the kernel set can change a result's bits.
struct GpuTraits {
  int multiprocessors = 0;
  int shared_bytes = 0;  // The most that a block may have.
  std::int64_t cache_bytes = 0;
  bool has_bfloat16 = false;
  bool copies_in_background = false;  // From global to shared memory.
  bool uses_mma = false;              // That kernel set, rather than the portable one.
  bool uses_float8 = false;           // With it, whether E4M3 codes are multiplied as they are, by E4M3 inputs.
};

// A kernel with its grid and arguments, as plain data, so that a sequence of them can be recognized when it recurs.
// Launches are compared byte by byte. Arguments therefore avoid padding, and their flags are ints.
struct Launch {
  using Start = cudaError_t (*)(const Launch& launch, cudaStream_t stream);

  template <typename Args>
  Launch(void (*function)(Args), dim3 blocks, int block_threads, int block_bytes, const Args& args)
      : kernel(reinterpret_cast<const void*>(function)),
        start(&start_as<Args>),
        grid(blocks),
        threads(block_threads),
        shared_bytes(block_bytes) {
    static_assert(std::is_trivially_copyable_v<Args> && sizeof args <= sizeof arguments);
    std::memcpy(arguments.data(), &args, sizeof args);
  }

  // A call of a library, which a stream must be able to capture. It must not throw.
  template <typename Args>
  Launch(Start call, const Args& args) : start(call) {
    static_assert(std::is_trivially_copyable_v<Args> && sizeof args <= sizeof arguments);
    std::memcpy(arguments.data(), &args, sizeof args);
  }

  template <typename Args>
  Args arguments_as() const {
    Args args;
    std::memcpy(&args, arguments.data(), sizeof args);
    return args;
  }

  const void* kernel = nullptr;
  Start start;
  dim3 grid;
  int threads = 0;
  int shared_bytes = 0;
  std::array<std::byte, 268> arguments{};

 private:
  template <typename Args>
  static cudaError_t start_as(const Launch& launch, cudaStream_t stream) {
    cudaLaunchConfig_t config{};
    config.gridDim = launch.grid;
    config.blockDim = dim3(launch.threads);
    config.dynamicSmemBytes = launch.shared_bytes;
    config.stream = stream;
    const auto args = launch.arguments_as<Args>();
    return cudaLaunchKernelEx(&config, reinterpret_cast<void (*)(Args)>(const_cast<void*>(launch.kernel)), args);
  }
};

static_assert(std::has_unique_object_representations_v<Launch>);

}  // namespace outrider::cuda
