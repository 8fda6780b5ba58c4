#pragma once

#include <cuda_runtime_api.h>
#include <emulator/launch.h>

#include <utility>

#define __host__
#define __device__
#define __global__
#define __forceinline__ inline __attribute__((always_inline))
#define __grid_constant__
#define __align__(bytes) __attribute__((aligned(bytes)))
// One block runs at a time.
#define __shared__ static
#ifdef __clang__
// Clang cannot take the attribute's argument from a template's, so its builds leave the bound unchecked.
#define __launch_bounds__(...)
#else
// The bound is written before the kernel's entry, as that many no-ops. The runtime counts them.
#define __launch_bounds__(threads, ...) __attribute__((patchable_function_entry((threads), (threads))))
#endif

// As with nvcc, .cpp files see the runtime's functions but not those of device code.
#ifdef __CUDA_ARCH__
#include <emulator/intrinsics.h>
#include <emulator/warp_intrinsics.h>
#endif

template <typename T>
cudaError_t cudaMalloc(T** pointer, std::size_t bytes) {
  return cudaMalloc(static_cast<void**>(static_cast<void*>(pointer)), bytes);
}

template <typename T>
cudaError_t cudaMallocHost(T** pointer, std::size_t bytes, unsigned flags = 0) {
  return cudaHostAlloc(static_cast<void**>(static_cast<void*>(pointer)), bytes, flags);
}

template <typename T>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, T* kernel) {
  return cudaFuncGetAttributes(attributes, reinterpret_cast<const void*>(kernel));
}

template <typename T>
cudaError_t cudaFuncSetAttribute(T* kernel, cudaFuncAttribute attribute, int value) {
  return cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel), attribute, value);
}

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
  return emulator::launch(*config, emulator::bind<Parameters...>(kernel, std::forward<Arguments>(arguments)...));
}
