#pragma once

#include "device/cpu/kernels/codes.h"

// Each instruction set's way to add, in every lane, four products of a weight's unsigned code and a signed input.
// All of them give the exact sum.
namespace outrider::cpu::OUTRIDER_ISA {

using Shorts = std::int16_t __attribute__((vector_size(kLanes * 4)));
using UnsignedShorts = std::uint16_t __attribute__((vector_size(kLanes * 4)));

// Each lane's two products, added.
OUTRIDER_INLINE Ints add_short_pairs(Shorts a, Shorts b) {
#if defined(OUTRIDER_AVX512)
  return bits_as<Ints>(_mm512_madd_epi16(bits_as<__m512i>(a), bits_as<__m512i>(b)));
#elif defined(OUTRIDER_AVX2)
  return bits_as<Ints>(_mm256_madd_epi16(bits_as<__m256i>(a), bits_as<__m256i>(b)));
#elif defined(OUTRIDER_NEON)
  return vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b));
#else
  const auto low = [](Shorts pairs) { return bits_as<Ints>(bits_as<Words>(pairs) << 16) >> 16; };
  return low(a) * low(b) + (bits_as<Ints>(a) >> 16) * (bits_as<Ints>(b) >> 16);
#endif
}

OUTRIDER_INLINE Ints add_ints(Ints sum, Ints term) {
  OUTRIDER_ADD_IN_PLACE("vpaddd %1, %0, %0", sum, term, term, sum + term);
  return sum;
}

template <int Bits>
struct ByteDot {
  using Input = std::int8_t;
  static constexpr int kParts = 1;
  static constexpr int kBias = Bits > 8 ? 0 : 1 << (Bits - 1);
  static constexpr bool kSumsHalves = false;

  static OUTRIDER_INLINE Words operand(Words codes, int /*part*/) { return codes; }
  // From the sums of a group's inputs: of the first two in each step, and of the other two.
  static OUTRIDER_INLINE int start(int first_pairs, int second_pairs) { return -kBias * (first_pairs + second_pairs); }
  static OUTRIDER_INLINE Ints total(Ints sum) { return sum; }
};

#if defined(OUTRIDER_VNNI)
inline constexpr int kIntegerTileRows = kLanes == 16 ? 6 : 5;

template <int Bits>
struct Dot : ByteDot<Bits> {
  static OUTRIDER_INLINE Ints add_product(Ints sum, Words codes, Words inputs) {
#if defined(OUTRIDER_AVX512)
    OUTRIDER_ADD_IN_PLACE("vpdpbusd %2, %1, %0", sum, codes, inputs, emulated_vpdpbusd(sum, codes, inputs));
#else
    OUTRIDER_ADD_IN_PLACE("%{vex%} vpdpbusd %2, %1, %0", sum, codes, inputs, emulated_vpdpbusd(sum, codes, inputs));
#endif
    return sum;
  }
};

#elif defined(OUTRIDER_AVX2) || defined(OUTRIDER_AVX512)
inline constexpr int kIntegerTileRows = kLanes == 16 ? 6 : 5;

#if defined(OUTRIDER_AVX512)
OUTRIDER_INLINE Shorts add_byte_pairs(Words codes, Words inputs) {
  return bits_as<Shorts>(_mm512_maddubs_epi16(bits_as<__m512i>(codes), bits_as<__m512i>(inputs)));
}
#else
OUTRIDER_INLINE Shorts add_byte_pairs(Words codes, Words inputs) {
  return bits_as<Shorts>(_mm256_maddubs_epi16(bits_as<__m256i>(codes), bits_as<__m256i>(inputs)));
}
#endif

template <int Bits>
struct Dot : ByteDot<Bits> {
  static OUTRIDER_INLINE Ints add_product(Ints sum, Words codes, Words inputs) {
    return add_ints(sum, add_short_pairs(add_byte_pairs(codes, inputs), Shorts{} + 1));
  }
};

// A whole group is summed in 16 bits, which halves the multiplications. The sums may wrap on the way, but without the
// codes' bias they end within kLongestGroup / 2 * kBias * 127, and that fits.
template <int Bits>
struct ShortDot : ByteDot<Bits> {
  static constexpr int kLongestGroup = 512 / ByteDot<Bits>::kBias;
  static constexpr bool kSumsHalves = true;

  static OUTRIDER_INLINE int start(int first_pairs, int second_pairs) {
    constexpr unsigned kFactor = -ByteDot<Bits>::kBias;
    return static_cast<int>((kFactor * first_pairs & 0xffff) | kFactor * second_pairs << 16);
  }
  static OUTRIDER_INLINE Ints product(Words codes, Words inputs) {
    return bits_as<Ints>(add_byte_pairs(codes, inputs));
  }
  static OUTRIDER_INLINE Ints add_product(Ints sum, Words codes, Words inputs) {
    const auto term = bits_as<UnsignedShorts>(add_byte_pairs(codes, inputs));
    OUTRIDER_ADD_IN_PLACE("vpaddw %1, %0, %0", sum, term, term, bits_as<Ints>(bits_as<UnsignedShorts>(sum) + term));
    return sum;
  }
  static OUTRIDER_INLINE Ints total(Ints sum) { return add_short_pairs(bits_as<Shorts>(sum), Shorts{} + 1); }
};

// Pairs of full bytes would saturate, so they are widened: the even codes of a step, and then the odd ones.
template <>
struct Dot<8> : ByteDot<8> {
  using Input = std::int16_t;
  static constexpr int kParts = 2;

  static OUTRIDER_INLINE Words operand(Words codes, int part) {
    return part == 0 ? codes & 0x00ff00ff : bits_as<Words>(bits_as<UnsignedShorts>(codes) >> 8);
  }
  static OUTRIDER_INLINE Ints add_product(Ints sum, Words codes, Words inputs) {
    return add_ints(sum, add_short_pairs(bits_as<Shorts>(codes), bits_as<Shorts>(inputs)));
  }
};

#elif defined(OUTRIDER_NEON)
inline constexpr int kIntegerTileRows = 6;

// Arm multiplies signed by signed. Narrow codes already are, and a full byte loses its bias to one flipped bit.
template <int Bits>
struct Dot : ByteDot<Bits> {
  static OUTRIDER_INLINE Words operand(Words codes, int /*part*/) { return Bits == 8 ? codes ^ 0x80808080 : codes; }
  static OUTRIDER_INLINE int start(int first_pairs, int second_pairs) {
    return Bits == 8 ? 0 : ByteDot<Bits>::start(first_pairs, second_pairs);
  }
  static OUTRIDER_INLINE Ints add_product(Ints sum, Words codes, Words inputs) {
    const auto a = bits_as<int8x16_t>(codes);
    const auto b = bits_as<int8x16_t>(inputs);
#if defined(__ARM_FEATURE_DOTPROD)
    return vdotq_s32(sum, a, b);
#else
    return vpadalq_s16(sum, vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)));
#endif
  }
};

#else
inline constexpr int kIntegerTileRows = 4;

template <int Bits>
struct Dot : ByteDot<Bits> {
  // A product of two bytes fits in 16 bits, which every SIMD instruction set can multiply.
  static OUTRIDER_INLINE Ints add_product(Ints sum, Words codes, Words inputs) {
    const auto widen = [](Shorts pairs) {
      return (bits_as<Ints>(bits_as<Words>(pairs) << 16) >> 16) + (bits_as<Ints>(pairs) >> 16);
    };
    const Shorts even = bits_as<Shorts>(codes & 0x00ff00ff) * (bits_as<Shorts>(inputs << 8) >> 8);
    const Shorts odd = bits_as<Shorts>(codes >> 8 & 0x00ff00ff) * (bits_as<Shorts>(inputs) >> 8);
    return sum + widen(even) + widen(odd);
  }
};
#endif

// Signed 16-bit levels: the even ones of a step, and then the odd ones.
template <>
struct Dot<16> : ByteDot<16> {
  using Input = std::int16_t;
  static constexpr int kParts = 2;

  static OUTRIDER_INLINE Ints add_product(Ints sum, Words levels, Words inputs) {
    const auto a = bits_as<Shorts>(levels);
    const auto b = bits_as<Shorts>(inputs);
#if defined(OUTRIDER_VNNI) && defined(OUTRIDER_AVX512)
    OUTRIDER_ADD_IN_PLACE("vpdpwssd %2, %1, %0", sum, a, b, sum + add_short_pairs(a, b));
#elif defined(OUTRIDER_VNNI)
    OUTRIDER_ADD_IN_PLACE("%{vex%} vpdpwssd %2, %1, %0", sum, a, b, sum + add_short_pairs(a, b));
#else
    sum = add_ints(sum, add_short_pairs(a, b));
#endif
    return sum;
  }
};

#if defined(OUTRIDER_VNNI) || !(defined(OUTRIDER_AVX2) || defined(OUTRIDER_AVX512))
template <int Bits>
using ShortDot = Dot<Bits>;
#endif

}  // namespace outrider::cpu::OUTRIDER_ISA
