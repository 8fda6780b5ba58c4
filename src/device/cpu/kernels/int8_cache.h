#pragma once

#include "device/cpu/kernels/formats.h"
#include "device/cpu/kernels/integer_dot.h"

// How an int8 cache is multiplied.
namespace outrider::cpu::OUTRIDER_ISA {

struct Int8Storage : Widening {
  using Stored = std::int8_t;
  static constexpr int kParts = 1;
  static constexpr float kScaledTo = 127;

  static OUTRIDER_INLINE Bytes narrow(Floats values) { return narrow_to_bytes(round_to_integers(values)); }
  static OUTRIDER_INLINE Floats widen(const Stored* stored) {
    return __builtin_convertvector(widen_to_ints(stored), Floats);
  }
};

#if defined(OUTRIDER_AVX2) || defined(OUTRIDER_AVX512)
// Queries and attention weights become 16-bit integers, which round far less than the cache does. In 8 bits, a
// segment's small weights would vanish beside an attention sink.
struct Int8 : Int8Storage {
  using Input = std::int16_t;
  using Operand = Words;
  using Sum = Ints;
  static constexpr int kGroup = 2;

  static OUTRIDER_INLINE void store_input(Input* target, Floats values) {
    store(target, narrow_to_halves(round_to_integers(values)));
  }
  static OUTRIDER_INLINE Operand broadcast(const Input* input) { return splat_word(input); }
  static OUTRIDER_INLINE Operand unpack(const Stored* stored, int /*part*/) {
    using Pairs = Stored __attribute__((vector_size(2 * kLanes)));
#if defined(OUTRIDER_AVX2)
    return bits_as<Words>(_mm256_cvtepi8_epi16(bits_as<__m128i>(load<Pairs>(stored))));
#elif defined(__AVX512F__)
    return bits_as<Words>(_mm512_cvtepi8_epi16(bits_as<__m256i>(load<Pairs>(stored))));
#else
    return bits_as<Words>(__builtin_convertvector(load<Pairs>(stored), Shorts));
#endif
  }
  static OUTRIDER_INLINE Ints add_product(Ints sum, Operand a, Operand b) { return Dot<16>::add_product(sum, a, b); }
};
#else
// Elsewhere 16-bit products are no faster than float32's.
struct Int8 : Int8Storage {
  static constexpr int kGroup = 1;

  static OUTRIDER_INLINE Operand unpack(const Stored* stored, int /*part*/) { return widen(stored); }
};
#endif

}  // namespace outrider::cpu::OUTRIDER_ISA
