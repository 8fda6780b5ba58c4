#pragma once

#include "device/cpu/kernels/simd.h"

// How each stored type is multiplied, and the register tile that matmul and attention share. A lane is always one
// output with one running sum, which takes the summed dimension in ascending order whatever the tile's shape.
namespace outrider::cpu::OUTRIDER_ISA {

// Stored values are widened as they are loaded, and inputs stay float32.
struct Widening {
  using Input = float;
  using Operand = Floats;

  static OUTRIDER_INLINE void store_input(Input* target, Floats values) { store(target, values); }
  static OUTRIDER_INLINE Operand broadcast(const Input* input) { return splat(*input); }
  static OUTRIDER_INLINE Floats add_product(Floats sum, Operand a, Operand b) { return multiply_add(a, b, sum); }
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

#if defined(__AVX512BF16__)
struct BFloat16 {
  using Stored = std::uint16_t;
  using Input = std::uint16_t;
  using Operand = Words;
  static constexpr int kGroup = 2;
  static constexpr int kParts = 1;

  static OUTRIDER_INLINE Halves narrow(Floats values) { return narrow_to_bfloat16(values); }
  static OUTRIDER_INLINE void store_input(Input* target, Floats values) { store(target, narrow(values)); }
  static OUTRIDER_INLINE Operand unpack(const Stored* stored, int /*part*/) { return load<Words>(stored); }
  static OUTRIDER_INLINE Operand broadcast(const Input* input) { return Words{} + load<std::uint32_t>(input); }
  static OUTRIDER_INLINE Floats add_product(Floats sum, Operand a, Operand b) {
    return _mm512_dpbf16_ps(sum, bits_as<__m512bh>(a), bits_as<__m512bh>(b));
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
    // Hiding the address makes each part load again. Keeping the pairs in registers would spill the sums.
    asm("" : "+r"(stored) : "i"(part));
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

template <typename Format, int Height, int Vectors>
struct Tile {
  Floats sums[Height][Vectors];

  // Calls visit(sum, row, vector) for every sum.
  template <typename Visit>
  OUTRIDER_INLINE void for_each(const Visit& visit) {
    OUTRIDER_UNROLL
    for (int row = 0; row < Height; ++row) {
      OUTRIDER_UNROLL
      for (int vector = 0; vector < Vectors; ++vector) visit(sums[row][vector], row, vector);
    }
  }

  OUTRIDER_INLINE void clear() {
    for_each([](Floats& sum, int, int) { sum = Floats{}; });
  }

  // One step along the summed dimension. `address(vector)` locates the stored values for each vector of outputs.
  template <typename Address>
  OUTRIDER_INLINE void step(const typename Format::Input* input, std::ptrdiff_t stride, const Address& address) {
    OUTRIDER_UNROLL
    for (int part = 0; part < Format::kParts; ++part) {
      typename Format::Operand weights[Vectors];
      OUTRIDER_UNROLL
      for (int vector = 0; vector < Vectors; ++vector) weights[vector] = Format::unpack(address(vector), part);
      OUTRIDER_UNROLL
      for (int row = 0; row < Height; ++row) {
        const auto value = Format::broadcast(input + row * stride + part);
        OUTRIDER_UNROLL
        for (int vector = 0; vector < Vectors; ++vector) {
          sums[row][vector] = Format::add_product(sums[row][vector], weights[vector], value);
        }
      }
    }
  }
};

// Splits rows into tiles of nearly equal height, since 7 rows run faster as 4 + 3 than as 6 + 1. Calls
// visit.operator()<Height>(first row, index of the tile).
template <typename Visit>
OUTRIDER_INLINE void for_each_row_tile(int rows, const Visit& visit) {
  const int tiles = (rows + kTileRows - 1) / kTileRows;
  const int height = rows / tiles;
  const int taller = rows % tiles;
  for (int index = 0; index < tiles; ++index) {
    const int first = index * height + smaller(index, taller);
    with_constant<kTileRows>(height + (index < taller ? 1 : 0),
                             [&]<int Height>() { visit.template operator()<Height>(first, index); });
  }
}

}  // namespace outrider::cpu::OUTRIDER_ISA
