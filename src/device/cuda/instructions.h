#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <type_traits>

// The PTX instructions of the `mma` kernel set, each for a whole warp. They need compute capability 8.0, and for older
// GPUs compile to nothing. The emulator has a header of its own in this one's place.
//
// Below, a lane is number `t` of the four in group `g`.
namespace outrider::cuda {

// 2^x, for each lane by itself. Unlike exp2f, it spends no instructions on subnormal results, which become zero.
__device__ __forceinline__ float exp2_flushed(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// sums += a x b, for 16 x 16 by 16 x 8 values of type T, two to a word.
//
//   a[0], a[1]: rows g and g + 8, at depths 2t and 2t + 1. a[2], a[3]: the same, 8 deeper.
//   b0: column g, at depths 2t and 2t + 1. b1: 8 deeper.
//   sums[0], sums[1]: row g, in columns 2t and 2t + 1. sums[2], sums[3]: row g + 8.
template <typename T>
__device__ __forceinline__ void mma([[maybe_unused]] float (&sums)[4], [[maybe_unused]] const unsigned (&a)[4],
                                    [[maybe_unused]] unsigned b0, [[maybe_unused]] unsigned b1) {
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, __half>) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  } else {
    static_assert(std::is_same_v<T, __nv_bfloat16>);
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
#endif
}

// The same for 16 x 32 by 32 x 8 values of E4M3, from capability 8.9. A word has depths 4t to 4t + 3, or 16 deeper.
__device__ __forceinline__ void mma_float8([[maybe_unused]] float (&sums)[4], [[maybe_unused]] const unsigned (&a)[4],
                                           [[maybe_unused]] unsigned b0, [[maybe_unused]] unsigned b1) {
#if __CUDA_ARCH__ >= 890 && CUDART_VERSION >= 12040
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#endif
}

// The nearest E4M3 numbers, in the low two bytes, for each lane by itself. It saturates, and needs capability 8.9.
__device__ __forceinline__ unsigned narrow_to_float8([[maybe_unused]] float low, [[maybe_unused]] float high) {
  unsigned short codes = 0;
#if __CUDA_ARCH__ >= (CUDART_VERSION >= 12040 ? 890 : 900)
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(codes) : "f"(high), "f"(low));
#endif
  return codes;
}

// Reads four 8 x 8 matrices of 16-bit values from shared memory. Lane 8i + j names line j of matrix i, which is aligned
// to 16 bytes. words[i] gets values 2t and 2t + 1 of line g, or if `Transposed`, value g of lines 2t and 2t + 1.
template <bool Transposed = false>
__device__ __forceinline__ void load_matrices([[maybe_unused]] unsigned (&words)[4],
                                              [[maybe_unused]] const void* line) {
#if __CUDA_ARCH__ >= 800
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(line));
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
  }
#else
  words[0] = words[1] = words[2] = words[3] = 0;
#endif
}

}  // namespace outrider::cuda
