#pragma once

#include "device/cpu/kernels/tile.h"

// How each type of floating-point weights, and of cache, is stored and multiplied.
namespace outrider::cpu::OUTRIDER_ISA {

// Stored values are widened as they are loaded, and inputs stay float32.
struct Widening {
  using Input = float;
  using Operand = Floats;
  using Sum = Floats;
  static constexpr float kScaledTo = 0;

  static OUTRIDER_INLINE void store_input(Input* target, Floats values) { store(target, values); }
  static OUTRIDER_INLINE Operand broadcast(const Input* input) { return splat(*input); }
  static OUTRIDER_INLINE Floats add_product(Floats sum, Operand a, Operand b) {
    OUTRIDER_ADD_IN_PLACE("vfmadd231ps %2, %1, %0", sum, a, b, multiply_add(a, b, sum));
    return sum;
  }
};

// A step of a tile covers kGroup values of the summed dimension, in kParts multiplications.
struct Float32 : Widening {
  using Stored = float;
  static constexpr int kGroup = 1;
  static constexpr int kParts = 1;

  static OUTRIDER_INLINE Floats narrow(Floats values) { return values; }
  static OUTRIDER_INLINE Operand unpack(const Stored* stored, int /*part*/) { return load(stored); }
};

struct Float16 : Widening {
  using Stored = std::uint16_t;
  static constexpr int kGroup = 1;
  static constexpr int kParts = 1;

  static OUTRIDER_INLINE Halves narrow(Floats values) { return narrow_to_float16(values); }
  static OUTRIDER_INLINE Operand unpack(const Stored* stored, int /*part*/) {
    return widen_float16(load<Halves>(stored));
  }
};

// A float16 cut down to its sign and seven more bits. With three of them for the mantissa, the exponent loses its top
// bit, so values are 2^-8 of what E4M3 calls them, which the scale absorbs.
template <int MantissaBits>
struct Float8 : Widening {
  using Stored = std::int8_t;
  static constexpr int kGroup = 1;
  static constexpr int kParts = 1;
  static constexpr float kScaledTo = MantissaBits == 3 ? 448.0F / 256 : 57344.0F;
  static constexpr int kDropped = 10 - MantissaBits;

  static OUTRIDER_INLINE Bytes narrow(Floats values) {
    const Ints bits = __builtin_convertvector(narrow_to_float16(values), Ints);
    const Ints magnitude = ((bits & 0x7fff) + (1 << (kDropped - 1)) - 1 + (bits >> kDropped & 1)) >> kDropped;
    return narrow_to_bytes(magnitude - (bits >> 15 << 7));
  }
  static OUTRIDER_INLINE Operand unpack(const Stored* stored, int /*part*/) {
    const Halves bits = widen_to_halves(stored) << kDropped;
    return widen_float16(MantissaBits == 3 ? bits & 0xbfff : bits);
  }
};

#if defined(OUTRIDER_BF16) || defined(OUTRIDER_NEON_BF16)
struct BFloat16 {
  using Stored = std::uint16_t;
  using Input = std::uint16_t;
  using Operand = Words;
  using Sum = Floats;
  static constexpr float kScaledTo = 0;
  static constexpr int kGroup = 2;
  static constexpr int kParts = 1;

  static OUTRIDER_INLINE Halves narrow(Floats values) { return narrow_to_bfloat16(values); }
  static OUTRIDER_INLINE void store_input(Input* target, Floats values) { store(target, narrow(values)); }
  static OUTRIDER_INLINE Operand unpack(const Stored* stored, int /*part*/) { return load<Words>(stored); }
  static OUTRIDER_INLINE Operand broadcast(const Input* input) { return splat_word(input); }
  static OUTRIDER_INLINE Floats add_product(Floats sum, Operand a, Operand b) {
#if defined(OUTRIDER_NEON_BF16)
    return vbfdotq_f32(sum, bits_as<bfloat16x8_t>(a), bits_as<bfloat16x8_t>(b));
#else
    OUTRIDER_ADD_IN_PLACE("vdpbf16ps %2, %1, %0", sum, a, b, emulated_vdpbf16ps(sum, a, b));
    return sum;
#endif
  }
};
#else
// Pairs share a lane, so that widening is one shift or one mask and never a shuffle.
struct BFloat16 : Widening {
  using Stored = std::uint16_t;
  static constexpr int kGroup = 2;
  static constexpr int kParts = 2;

  static OUTRIDER_INLINE Halves narrow(Floats values) { return narrow_to_bfloat16(values); }
  static OUTRIDER_INLINE Operand unpack(const Stored* stored, int part) {
    return bits_as<Floats>(part == 0 ? load<Words>(stored) << 16 : load<Words>(stored) & 0xffff0000);
  }
};
#endif

template <typename Format>
void to_input(const float* values, int count, std::byte* input) {
  auto* target = reinterpret_cast<typename Format::Input*>(input);
  for (int i = 0; i < count; i += kLanes) Format::store_input(target + i, load(values + i));
}

template <typename Format>
void to_stored(const float* values, int count, std::byte* stored) {
  auto* target = reinterpret_cast<typename Format::Stored*>(stored);
  for (int i = 0; i < count; i += kLanes) store(target + i, Format::narrow(load(values + i)));
}

template <typename Format>
OUTRIDER_INLINE Floats widened(const typename Format::Stored* stored) {
  if constexpr (requires { Format::widen(stored); }) {
    return Format::widen(stored);
  } else if constexpr (Format::kGroup == 2) {
    return bits_as<Floats>(__builtin_convertvector(load<Halves>(stored), Words) << 16);
  } else {
    return Format::unpack(stored, 0);
  }
}

template <typename Format>
void from_stored(const std::byte* stored, int count, float scale, float* values) {
  const auto* source = reinterpret_cast<const typename Format::Stored*>(stored);
  int i = 0;
  for (; i + kLanes <= count; i += kLanes) store(values + i, widened<Format>(source + i) * scale);
  if (i == count) return;
  typename Format::Stored rest[kLanes] = {};
  __builtin_memcpy(rest, source + i, (count - i) * sizeof rest[0]);
  store_up_to(values + i, count - i, widened<Format>(rest) * scale);
}

// One step along the summed dimension. `address(vector)` locates the stored values for a vector of outputs.
template <typename Format, typename Sums, typename Address>
OUTRIDER_INLINE void add_step(Sums& tile, const typename Format::Input* input, std::ptrdiff_t stride,
                              const Address& address) {
  // Two bases and a stride address six rows.
  const auto* upper = hidden(input);
  const auto* lower = hidden(input + 3 * stride);
  OUTRIDER_UNROLL
  for (int part = 0; part < Format::kParts; ++part) {
    tile.template add_products<Format>(
        [&](int vector) OUTRIDER_INLINE_LAMBDA { return Format::unpack(address(vector), part); },
        [&](int row)
            OUTRIDER_INLINE_LAMBDA { return Format::broadcast((row < 3 ? upper : lower) + row % 3 * stride + part); });
    if constexpr (Format::kParts > 1) forget_memory();
  }
}

}  // namespace outrider::cpu::OUTRIDER_ISA
