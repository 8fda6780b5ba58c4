#pragma once

#include <bit>
#include <cstdint>

#include "base/dtype.h"

// The AVX-512 instructions that the kernels name, as Intel's manual defines them.
namespace outrider::cpu::OUTRIDER_ISA {

template <typename Element, int Count>
struct Lanes {
  typedef Element Vector __attribute__((vector_size(Count * sizeof(Element))));

  template <typename Source>
  static Vector of(const Source& source) {
    return __builtin_bit_cast(Vector, source);
  }

  template <typename Lane>
  static Vector from(const Lane& lane) {
    Vector vector{};
    for (int i = 0; i < Count; ++i) vector[i] = static_cast<Element>(lane(i));
    return vector;
  }
};

using F32x16 = Lanes<float, 16>;
using I32x16 = Lanes<std::int32_t, 16>;
using U16x16 = Lanes<std::uint16_t, 16>;
using I16x32 = Lanes<std::int16_t, 32>;
using __m256i = U16x16::Vector;
using __m512i = I32x16::Vector;
inline constexpr int _MM_FROUND_TO_NEAREST_INT = 0;

inline F32x16::Vector _mm512_fmadd_ps(F32x16::Vector a, F32x16::Vector b, F32x16::Vector c) {
  return F32x16::from([&](int i) { return __builtin_fmaf(a[i], b[i], c[i]); });
}

inline F32x16::Vector _mm512_maskz_cvtph_ps(int /*mask*/, __m256i a) {
  return F32x16::from([&](int i) { return from_float16(a[i]); });
}

inline __m256i _mm512_maskz_cvtps_ph(int /*mask*/, F32x16::Vector a, int /*rounding*/) {
  return U16x16::from([&](int i) { return to_float16(a[i]); });
}

inline __m256i _mm512_cvtneps_pbh(F32x16::Vector a) {
  return U16x16::from([&](int i) { return to_bfloat16(a[i]); });
}

inline I16x32::Vector _mm512_maddubs_epi16(__m512i a, __m512i b) {
  const auto x = Lanes<std::uint8_t, 64>::of(a);
  const auto y = Lanes<std::int8_t, 64>::of(b);
  return I16x32::from([&](int i) {
    const int sum = x[2 * i] * y[2 * i] + x[2 * i + 1] * y[2 * i + 1];
    return sum > INT16_MAX ? INT16_MAX : sum < INT16_MIN ? INT16_MIN : sum;
  });
}

inline __m512i _mm512_madd_epi16(__m512i a, __m512i b) {
  const auto x = I16x32::of(a);
  const auto y = I16x32::of(b);
  return I32x16::from([&](int i) { return x[2 * i] * y[2 * i] + x[2 * i + 1] * y[2 * i + 1]; });
}

inline __m512i _mm512_shuffle_epi8(__m512i a, __m512i b) {
  using U8x64 = Lanes<std::uint8_t, 64>;
  const auto x = U8x64::of(a);
  const auto y = U8x64::of(b);
  return I32x16::of(U8x64::from([&](int i) { return y[i] > 127 ? 0 : x[i / 16 * 16 + y[i] % 16]; }));
}

inline __m512i _mm512_mask_i32gather_epi32(__m512i /*kept*/, int /*mask*/, __m512i indices, const std::uint32_t* table,
                                           int /*scale*/) {
  return I32x16::from([&](int i) { return table[indices[i]]; });
}

template <typename Words>
__m512i emulated_vpdpbusd(__m512i sum, Words a, Words b) {
  const auto x = Lanes<std::uint8_t, 64>::of(a);
  const auto y = Lanes<std::int8_t, 64>::of(b);
  for (int i = 0; i < 64; ++i) sum[i / 4] += x[i] * y[i];
  return sum;
}

template <typename Words>
F32x16::Vector emulated_vdpbf16ps(F32x16::Vector sum, Words a, Words b) {
  return F32x16::from([&](int i) {
    const float odd = __builtin_fmaf(from_bfloat16(a[i] >> 16), from_bfloat16(b[i] >> 16), sum[i]);
    return __builtin_fmaf(from_bfloat16(a[i] & 0xffff), from_bfloat16(b[i] & 0xffff), odd);
  });
}

}  // namespace outrider::cpu::OUTRIDER_ISA
