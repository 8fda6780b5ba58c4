#pragma once

#include <cstddef>
#include <cstdint>

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(OUTRIDER_NEON)
#include <arm_neon.h>
#endif

#include "base/dtype.h"

#define OUTRIDER_INLINE inline __attribute__((always_inline))
#define OUTRIDER_UNROLL _Pragma("GCC unroll 16")

// Vectors of the instruction set being compiled, and the few operations that the compiler's operators lack.
namespace outrider::cpu::OUTRIDER_ISA {

// A register tile is kTileRows x kTileVectors sums. With 32 registers, 24 sums leave room for 4 weights and a
// broadcast input, and 10 loads feed 24 multiplies. With 16 registers, 12 sums still cover the multiply's latency.
inline constexpr int kTileRows = 6;
#if defined(__AVX512F__)
inline constexpr int kLanes = 16;
inline constexpr int kTileVectors = 4;
#elif defined(__AVX2__)
inline constexpr int kLanes = 8;
inline constexpr int kTileVectors = 2;
#elif defined(OUTRIDER_NEON)
inline constexpr int kLanes = 4;
inline constexpr int kTileVectors = 4;
#else
inline constexpr int kLanes = 4;
inline constexpr int kTileVectors = 2;
#endif
inline constexpr int kPanelWidth = kLanes * kTileVectors;
inline constexpr int kCacheLine = 64;
inline constexpr float kInfinity = __builtin_inff();

using Floats = float __attribute__((vector_size(kLanes * 4)));
using Ints = std::int32_t __attribute__((vector_size(kLanes * 4)));
using Words = std::uint32_t __attribute__((vector_size(kLanes * 4)));
using Halves = std::uint16_t __attribute__((vector_size(kLanes * 2)));

template <typename To, typename From>
OUTRIDER_INLINE To bits_as(From value) {
  return __builtin_bit_cast(To, value);
}

template <typename Value = Floats>
OUTRIDER_INLINE Value load(const void* source) {
  Value value;
  __builtin_memcpy(&value, source, sizeof value);
  return value;
}

template <typename Value>
OUTRIDER_INLINE void store(void* target, Value value) {
  __builtin_memcpy(target, &value, sizeof value);
}

// Subtracting zero keeps the sign of a zero, so it compiles to a bare broadcast.
OUTRIDER_INLINE Floats splat(float value) { return value - Floats{}; }

// The end of an array goes through the same vector code as the rest, so that it rounds the same way.
OUTRIDER_INLINE Floats load_up_to(const float* source, int count, float filler = 0) {
  if (count >= kLanes) return load(source);
  Floats value = splat(filler);
  for (int lane = 0; lane < kLanes; ++lane) {
    if (lane < count) value[lane] = source[lane];
  }
  return value;
}

OUTRIDER_INLINE void store_up_to(float* target, int count, Floats value) {
  if (count >= kLanes) return store(target, value);
  for (int lane = 0; lane < kLanes; ++lane) {
    if (lane < count) target[lane] = value[lane];
  }
}

template <typename Value>
OUTRIDER_INLINE Value smaller(Value a, Value b) {
  return a < b ? a : b;
}

template <typename Value>
OUTRIDER_INLINE Value larger(Value a, Value b) {
  return a > b ? a : b;
}

OUTRIDER_INLINE Ints lane_numbers() {
  Ints numbers{};
  OUTRIDER_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

OUTRIDER_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX2__)
  return _mm256_fmadd_ps(a, b, c);
#elif defined(OUTRIDER_NEON)
  return vfmaq_f32(c, a, b);
#else
  return a * b + c;
#endif
}

// Combines the lanes pairwise, in a fixed tree.
template <typename Vector, typename Combine>
OUTRIDER_INLINE auto reduce(Vector value, Combine combine) {
  if constexpr (sizeof value == 64) {
    return reduce(combine(__builtin_shufflevector(value, value, 0, 1, 2, 3, 4, 5, 6, 7),
                          __builtin_shufflevector(value, value, 8, 9, 10, 11, 12, 13, 14, 15)),
                  combine);
  } else if constexpr (sizeof value == 32) {
    return reduce(
        combine(__builtin_shufflevector(value, value, 0, 1, 2, 3), __builtin_shufflevector(value, value, 4, 5, 6, 7)),
        combine);
  } else {
    value = combine(value, __builtin_shufflevector(value, value, 2, 3, 0, 1));
    value = combine(value, __builtin_shufflevector(value, value, 1, 0, 3, 2));
    return +value[0];
  }
}

OUTRIDER_INLINE float sum_of_lanes(Floats value) {
  return reduce(value, [](auto a, auto b) { return a + b; });
}

OUTRIDER_INLINE float largest_lane(Floats value) {
  return reduce(value, [](auto a, auto b) { return larger(a, b); });
}

OUTRIDER_INLINE bool any_lane(Ints mask) {
  return reduce(mask, [](auto a, auto b) { return a | b; }) != 0;
}

// The masked forms avoid GCC 12's false warnings about the undefined source operand of the plain ones.
OUTRIDER_INLINE Floats widen_float16(Halves bits) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(0xffff, bits_as<__m256i>(bits));
#elif defined(__AVX2__)
  return _mm256_cvtph_ps(bits_as<__m128i>(bits));
#elif defined(OUTRIDER_NEON)
  return vcvt_f32_f16(bits_as<float16x4_t>(bits));
#else
  return Floats{from_float16(bits[0]), from_float16(bits[1]), from_float16(bits[2]), from_float16(bits[3])};
#endif
}

OUTRIDER_INLINE Halves narrow_to_float16(Floats value) {
#if defined(__AVX512F__)
  return bits_as<Halves>(_mm512_maskz_cvtps_ph(0xffff, value, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__AVX2__)
  return bits_as<Halves>(_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
#elif defined(OUTRIDER_NEON)
  return bits_as<Halves>(vcvt_f16_f32(value));
#else
  return Halves{to_float16(value[0]), to_float16(value[1]), to_float16(value[2]), to_float16(value[3])};
#endif
}

OUTRIDER_INLINE Halves narrow_to_bfloat16(Floats value) {
#if defined(__AVX512BF16__)
  return bits_as<Halves>(_mm512_cvtneps_pbh(value));
#else
  const auto bits = bits_as<Words>(value);
  const Words rounded = bits + 0x7fff + ((bits >> 16) & 1);
  const Ints is_nan = bits_as<Ints>(bits & 0x7fffffff) > 0x7f800000;
  return __builtin_convertvector((is_nan ? bits | 0x400000 : rounded) >> 16, Halves);
#endif
}

// Calls function.operator()<N>() with N equal to `count`, which lies from 1 to Max.
template <int Max, typename Function>
OUTRIDER_INLINE void with_constant(int count, const Function& function) {
  if constexpr (Max > 1) {
    if (count < Max) return with_constant<Max - 1>(count, function);
  }
  function.template operator()<Max>();
}

}  // namespace outrider::cpu::OUTRIDER_ISA
