#pragma once

#include <cuda_runtime.h>

#include <cstddef>

namespace outrider::cuda {

// The block's dynamic shared memory, aligned for any tensor-core tile.
__device__ __forceinline__ std::byte* shared_memory() {
  extern __shared__ __align__(128) std::byte memory[];
  return memory;
}

}  // namespace outrider::cuda
