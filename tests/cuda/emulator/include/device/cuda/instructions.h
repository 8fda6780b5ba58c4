#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_runtime.h>

#include <type_traits>

// Takes the place of the device's header of this name, as g++ has no PTX.
namespace outrider::cuda {

inline float exp2_flushed(float x) { return x < -126 ? 0 : exp2f(x); }

template <typename T>
void mma(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1, EMULATOR_SITE) {
  static_assert(std::is_same_v<T, __half> || std::is_same_v<T, __nv_bfloat16>);
  using emulator::Element;
  emulator::multiply_tiles(std::is_same_v<T, __half> ? Element::kHalf : Element::kBfloat16, sums, a, b0, b1, site);
}

inline void mma_float8(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1, EMULATOR_SITE) {
  emulator::multiply_tiles(emulator::Element::kFloat8, sums, a, b0, b1, site);
}

inline unsigned narrow_to_float8(float low, float high) {
  return __nv_fp8_e4m3(low).__x | unsigned{__nv_fp8_e4m3(high).__x} << 8;
}

template <bool Transposed = false>
void load_matrices(unsigned (&words)[4], const void* line, EMULATOR_SITE) {
  emulator::load_matrices(words, line, Transposed, site);
}

}  // namespace outrider::cuda
