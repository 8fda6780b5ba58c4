#pragma once

#include <cuda_runtime.h>

#include <cstdint>

// The instructions of a warpgroup: four warps that multiply together, and read one factor straight from shared memory.
// Only code for sm_90a has them. The emulator has a header of its own in this one's place.
namespace outrider::cuda {

// Where it is false, the instructions below compile to nothing.
__device__ constexpr bool has_wgmma() {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  return true;
#else
  return false;
#endif
}

__device__ __forceinline__ unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

// `wgmma` sees what a thread has copied to shared memory only after this, and then a barrier.
__device__ __forceinline__ void publish_to_wgmma() {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

// One statement, so that the compiler cannot touch a register while the products are in flight.
#define OUTRIDER_WGMMA(columns, sums, first, second, ...)                                                          \
  asm volatile(                                                                                                    \
      "wgmma.fence.sync.aligned;\n"                                                                                \
      "wgmma.mma_async.sync.aligned.m64n" #columns "k32.f32.e4m3.e4m3 " sums ", " first                            \
      ", 0, 1, 1;\n"                                                                                               \
      "wgmma.mma_async.sync.aligned.m64n" #columns "k32.f32.e4m3.e4m3 " sums ", " second                           \
      ", 1, 1, 1;\n"                                                                                               \
      "wgmma.commit_group.sync.aligned;\n"                                                                         \
      "wgmma.wait_group.sync.aligned 0;\n"                                                                         \
      : __VA_ARGS__                                                                                                \
      : "r"(a[0][0]), "r"(a[0][1]), "r"(a[0][2]), "r"(a[0][3]), "l"(b0), "r"(a[1][0]), "r"(a[1][1]), "r"(a[1][2]), \
        "r"(a[1][3]), "l"(b1)                                                                                      \
      : "memory")
#define OUTRIDER_TILE(tile) "=f"(sums[tile][0]), "=f"(sums[tile][1]), "=f"(sums[tile][2]), "=f"(sums[tile][3])

// sums = a[0] x b0 + a[1] x b1, each for 64 x 32 by 32 x (8 * Tiles) values of E4M3, and waits for them. A warp has 16
// of the rows, and holds them and each tile of sums as in `mma_float8`. b0 and b1 describe matrices in shared memory.
template <int Tiles>
__device__ __forceinline__ void wgmma_float8([[maybe_unused]] float (&sums)[Tiles][4],
                                             [[maybe_unused]] const unsigned (&a)[2][4],
                                             [[maybe_unused]] std::uint64_t b0, [[maybe_unused]] std::uint64_t b1) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  if constexpr (Tiles == 1) {
    OUTRIDER_WGMMA(8, "{%0,%1,%2,%3}", "{%4,%5,%6,%7}, %8", "{%9,%10,%11,%12}, %13", OUTRIDER_TILE(0));
  } else if constexpr (Tiles == 2) {
    OUTRIDER_WGMMA(16, "{%0,%1,%2,%3,%4,%5,%6,%7}", "{%8,%9,%10,%11}, %12", "{%13,%14,%15,%16}, %17", OUTRIDER_TILE(0),
                   OUTRIDER_TILE(1));
  } else if constexpr (Tiles == 4) {
    OUTRIDER_WGMMA(32, "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15}", "{%16,%17,%18,%19}, %20",
                   "{%21,%22,%23,%24}, %25", OUTRIDER_TILE(0), OUTRIDER_TILE(1), OUTRIDER_TILE(2), OUTRIDER_TILE(3));
  } else {
    static_assert(Tiles == 8);
    OUTRIDER_WGMMA(64,
                   "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,"
                   "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}",
                   "{%32,%33,%34,%35}, %36", "{%37,%38,%39,%40}, %41", OUTRIDER_TILE(0), OUTRIDER_TILE(1),
                   OUTRIDER_TILE(2), OUTRIDER_TILE(3), OUTRIDER_TILE(4), OUTRIDER_TILE(5), OUTRIDER_TILE(6),
                   OUTRIDER_TILE(7));
  }
#endif
}

#undef OUTRIDER_TILE
#undef OUTRIDER_WGMMA

}  // namespace outrider::cuda
