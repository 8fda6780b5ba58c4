#pragma once

#include <type_traits>

#include "device/cpu/kernels/integer_dot.h"

// From stored codes to the numbers that are multiplied: the codes themselves, or their levels in a table.
namespace outrider::cpu::OUTRIDER_ISA {

// For each byte of `codes`, that byte of the sixteen which `table` repeats.
OUTRIDER_INLINE Words look_up(Words table, Words codes) {
#if defined(OUTRIDER_AVX512)
  return bits_as<Words>(_mm512_shuffle_epi8(bits_as<__m512i>(table), bits_as<__m512i>(codes)));
#elif defined(OUTRIDER_AVX2)
  return bits_as<Words>(_mm256_shuffle_epi8(bits_as<__m256i>(table), bits_as<__m256i>(codes)));
#elif defined(OUTRIDER_NEON)
  return bits_as<Words>(vqtbl1q_u8(bits_as<uint8x16_t>(table), bits_as<uint8x16_t>(codes)));
#else
  std::uint8_t entries[sizeof(Words)];
  std::uint8_t found[sizeof(Words)];
  store(entries, table);
  store(found, codes);
  for (std::uint8_t& byte : found) byte = entries[byte];
  return load<Words>(found);
#endif
}

// `LevelBits` is zero for codes without a table.
template <int Bits, int LevelBits = 0>
class Coding {
 public:
  static constexpr int kBits = Bits;
  static constexpr int kLevelBits = LevelBits;
  static constexpr int kWidth = LevelBits > 0 ? LevelBits : Bits;  // Of what is multiplied.
  using Unit = Codes<Bits>;
  using Arithmetic = std::conditional_t<kWidth <= 4 || LevelBits == 5, ShortDot<kWidth>, Dot<kWidth>>;

  // Levels are given the bias that codes of their width have.
  OUTRIDER_INLINE explicit Coding(const CodeLevels& levels) {
    if constexpr (LevelBits > 0) {
      using Values = std::int16_t __attribute__((vector_size(32)));
      using Entries = std::uint8_t __attribute__((vector_size(16)));
      Values values;
      __builtin_memcpy(&values, levels.values, sizeof values);
      values += std::int16_t{Arithmetic::kBias};
      for (std::size_t at = 0; at < sizeof(Words); at += sizeof(Entries)) {
        store(low_ + at, __builtin_convertvector(values, Entries));
        if constexpr (LevelBits > 8) store(high_ + at, __builtin_convertvector(values >> 8, Entries));
      }
    }
  }

  // A tile has no register to spare for the table, so kernels read it through this.
  OUTRIDER_INLINE const Coding& in_memory() const { return LevelBits > 0 ? *hidden(this) : *this; }

  // For levels of at most eight bits.
  OUTRIDER_INLINE Words of(Words codes) const { return look_up(load<Words>(low_), codes); }

  OUTRIDER_INLINE Words operand(const std::byte* unit, int step, int part, int vector) const {
    const Words codes = Unit::unpack(unit, step, vector);
    if constexpr (LevelBits == 0) {
      return Arithmetic::operand(codes, part);
    } else if constexpr (LevelBits <= 8) {
      return Arithmetic::operand(of(codes), part);
    } else {
      const auto low = bits_as<UnsignedShorts>(look_up(load<Words>(low_), codes));
      const auto high = bits_as<UnsignedShorts>(look_up(load<Words>(high_), codes));
      return bits_as<Words>(part == 0 ? (low & 0xff) | high << 8 : low >> 8 | (high & 0xff00));
    }
  }

  // What a grid's scale multiplies.
  static OUTRIDER_INLINE float value_of(int code, const BlockFormat& format) {
    return LevelBits > 0 ? format.levels.of(code) : static_cast<float>(code - (format.is_centered() ? Unit::kBias : 0));
  }

 private:
  alignas(Words) std::byte low_[sizeof(Words)];
  alignas(Words) std::byte high_[sizeof(Words)];
};

}  // namespace outrider::cpu::OUTRIDER_ISA
