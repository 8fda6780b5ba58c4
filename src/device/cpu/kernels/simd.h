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
#define OUTRIDER_INLINE_LAMBDA __attribute__((always_inline))
#define OUTRIDER_UNROLL _Pragma("GCC unroll 16")

// Vectors of the instruction set being compiled, and the few operations that the compiler's operators lack.
namespace outrider::cpu::OUTRIDER_ISA {

// A register tile is kTileRows x kTileVectors sums. With 32 registers, 24 sums leave room for 4 weights and a
// broadcast input, and 10 loads feed 24 multiplies. With 16 registers, 12 sums still cover the multiply's latency.
inline constexpr int kTileRows = 6;
#if defined(OUTRIDER_AVX512)
inline constexpr int kLanes = 16;
inline constexpr int kTileVectors = 4;
#elif defined(OUTRIDER_AVX2)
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
using Bytes = std::int8_t __attribute__((vector_size(kLanes)));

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

// Hides where a vector came from, so that the compiler computes it here, as written, in a register.
template <typename Vector>
OUTRIDER_INLINE Vector opaque(Vector value) {
#if defined(__AVX2__)
  asm volatile("" : "+v"(value));
#elif defined(__aarch64__)
  asm volatile("" : "+w"(value));
#else
  asm volatile("" : "+m"(value));
#endif
  return value;
}

// Makes the compiler load again what it has loaded before. Keeping that in registers would spill a tile's sums.
OUTRIDER_INLINE void forget_memory() { asm volatile("" ::: "memory"); }

// Hides how an address was made, so that the compiler keeps no register for each offset from it.
template <typename Element>
OUTRIDER_INLINE Element* hidden(Element* address) {
  asm("" : "+r"(address));
  return address;
}

// Subtracting zero keeps the sign of a zero, so it compiles to a bare broadcast.
OUTRIDER_INLINE Floats splat(float value) { return value - Floats{}; }

// Through the float instruction, which on AMD's cores takes no arithmetic pipe as the integer one does.
OUTRIDER_INLINE Words splat_word(const void* source) {
#if defined(__AVX2__)
  Words words;
  asm("vbroadcastss %1, %0" : "=v"(words) : "m"(*static_cast<const std::byte(*)[4]>(source)));
  return words;
#else
  return Words{} + load<std::uint32_t>(source);
#endif
}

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
OUTRIDER_INLINE constexpr Value smaller(Value a, Value b) {
  return a < b ? a : b;
}

template <typename Value>
OUTRIDER_INLINE constexpr Value larger(Value a, Value b) {
  return a > b ? a : b;
}

OUTRIDER_INLINE Ints lane_numbers() {
  Ints numbers{};
  OUTRIDER_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

OUTRIDER_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
#if defined(OUTRIDER_AVX512)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(OUTRIDER_AVX2)
  return _mm256_fmadd_ps(a, b, c);
#elif defined(OUTRIDER_NEON)
  return vfmaq_f32(c, a, b);
#else
  return a * b + c;
#endif
}

// A tile has no register to spare, and left to choose, GCC moves its sums from one to another until some spill. So
// where it can, an instruction that adds to a sum is written out, with the sum updated in place.
#if defined(__AVX2__)
#define OUTRIDER_ADD_IN_PLACE(instruction, sum, a, b, otherwise) \
  asm volatile("" instruction : "+v"(sum) : "v"(a), "v"(b))
#else
#define OUTRIDER_ADD_IN_PLACE(instruction, sum, a, b, otherwise) (sum) = (otherwise)
#endif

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
#if defined(OUTRIDER_AVX512)
  return _mm512_maskz_cvtph_ps(0xffff, bits_as<__m256i>(bits));
#elif defined(OUTRIDER_AVX2)
  return _mm256_cvtph_ps(bits_as<__m128i>(bits));
#elif defined(OUTRIDER_NEON)
  return vcvt_f32_f16(bits_as<float16x4_t>(bits));
#else
  return Floats{from_float16(bits[0]), from_float16(bits[1]), from_float16(bits[2]), from_float16(bits[3])};
#endif
}

OUTRIDER_INLINE Halves narrow_to_float16(Floats value) {
#if defined(OUTRIDER_AVX512)
  return bits_as<Halves>(_mm512_maskz_cvtps_ph(0xffff, value, _MM_FROUND_TO_NEAREST_INT));
#elif defined(OUTRIDER_AVX2)
  return bits_as<Halves>(_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
#elif defined(OUTRIDER_NEON)
  return bits_as<Halves>(vcvt_f16_f32(value));
#else
  return Halves{to_float16(value[0]), to_float16(value[1]), to_float16(value[2]), to_float16(value[3])};
#endif
}

// Adding this to a number below 2^22 rounds it to an integer, which is left in the low bits.
inline constexpr float kRounder = 0x1.8p23F;

OUTRIDER_INLINE Ints round_to_integers(Floats value) {
  return bits_as<Ints>(value + kRounder) - bits_as<std::int32_t>(kRounder);
}

// GCC 12 turns these conversions into long detours on AVX2, so they are spelled out. The values must fit.
OUTRIDER_INLINE Halves narrow_to_halves(Ints value) {
#if defined(OUTRIDER_AVX2)
  const auto both = bits_as<__m256i>(value);
  return bits_as<Halves>(_mm_packs_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1)));
#else
  return __builtin_convertvector(value, Halves);
#endif
}

OUTRIDER_INLINE Bytes narrow_to_bytes(Ints value) {
#if defined(OUTRIDER_AVX2)
  const auto halves = bits_as<__m128i>(narrow_to_halves(value));
  return bits_as<Bytes>(_mm_cvtsi128_si64(_mm_packs_epi16(halves, halves)));
#elif defined(__AVX512F__)
  return bits_as<Bytes>(_mm512_maskz_cvtepi32_epi8(0xffff, bits_as<__m512i>(value)));
#else
  return __builtin_convertvector(value, Bytes);
#endif
}

OUTRIDER_INLINE Halves widen_to_halves(const std::int8_t* bytes) {
#if defined(OUTRIDER_AVX2)
  return bits_as<Halves>(_mm_cvtepi8_epi16(_mm_loadu_si64(bytes)));
#elif defined(__AVX512F__)
  return bits_as<Halves>(_mm256_cvtepi8_epi16(load<__m128i>(bytes)));
#else
  return __builtin_convertvector(load<Bytes>(bytes), Halves);
#endif
}

OUTRIDER_INLINE Ints widen_to_ints(const std::int8_t* bytes) {
#if defined(OUTRIDER_AVX2)
  return bits_as<Ints>(_mm256_cvtepi8_epi32(_mm_loadu_si64(bytes)));
#elif defined(__AVX512F__)
  return bits_as<Ints>(_mm512_maskz_cvtepi8_epi32(0xffff, load<__m128i>(bytes)));
#else
  return __builtin_convertvector(load<Bytes>(bytes), Ints);
#endif
}

// Each four lanes a, b, c, d become a, c, b, d.
template <typename Vector>
OUTRIDER_INLINE Vector swap_middle_pairs(Vector value) {
  if constexpr (sizeof value == 64) {
    return __builtin_shufflevector(value, value, 0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15);
  } else if constexpr (sizeof value == 32) {
    return __builtin_shufflevector(value, value, 0, 2, 1, 3, 4, 6, 5, 7);
  } else {
    return __builtin_shufflevector(value, value, 0, 2, 1, 3);
  }
}

OUTRIDER_INLINE Halves narrow_to_bfloat16(Floats value) {
#if defined(OUTRIDER_BF16)
  return bits_as<Halves>(_mm512_cvtneps_pbh(value));
#else
  const auto bits = bits_as<Words>(value);
  const Words rounded = bits + 0x7fff + ((bits >> 16) & 1);
  const Ints is_nan = bits_as<Ints>(bits & 0x7fffffff) > 0x7f800000;
  return narrow_to_halves(bits_as<Ints>(is_nan ? bits | 0x400000 : rounded) >> 16);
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
