#pragma once

#include "device/cpu/kernels/simd.h"

// The register tile that every product is made of. A lane is always one output with one running sum, which takes the
// summed dimension in ascending order whatever the tile's shape.
namespace outrider::cpu::OUTRIDER_ISA {

template <typename Arithmetic>
struct FirstProduct {
  template <typename Sum, typename Operand>
  static OUTRIDER_INLINE Sum add_product(Sum zero, Operand a, Operand b) {
    if constexpr (requires { Arithmetic::product(a, b); }) {
      return opaque(Arithmetic::product(a, b));
    } else {
      return Arithmetic::add_product(opaque(zero), a, b);
    }
  }
};

template <typename Sum, int Height, int Vectors>
struct Tile {
  Sum sums[Height][Vectors];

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
    for_each([](Sum& sum, int, int) OUTRIDER_INLINE_LAMBDA { sum = Sum{}; });
  }

  // Adds weights(vector) times input(row) to every sum. Each weight is unpacked once for all rows.
  template <typename Arithmetic, typename Weights, typename Input>
  OUTRIDER_INLINE void add_products(const Weights& weights, const Input& input) {
    decltype(weights(0)) held[Vectors];
    OUTRIDER_UNROLL
    for (int vector = 0; vector < Vectors; ++vector) held[vector] = weights(vector);
    OUTRIDER_UNROLL
    for (int row = 0; row < Height; ++row) {
      const auto value = input(row);
      OUTRIDER_UNROLL
      for (int vector = 0; vector < Vectors; ++vector) {
        sums[row][vector] = Arithmetic::add_product(sums[row][vector], held[vector], value);
      }
    }
  }

  // The same for the first step, which needs no addition if the arithmetic has a bare product.
  template <typename Arithmetic, typename Weights, typename Input>
  OUTRIDER_INLINE void set_products(const Weights& weights, const Input& input) {
    clear();
    add_products<FirstProduct<Arithmetic>>(weights, input);
  }
};

// Rows of input from some place on, reached through a register for every three.
template <int Height>
class InputRows {
 public:
  OUTRIDER_INLINE InputRows(const std::byte* first, std::ptrdiff_t stride) {
    OUTRIDER_UNROLL
    for (int row = 0; row < Height; ++row)
      rows_[row] = row % 3 == 0 ? hidden(first + row * stride) : rows_[row / 3 * 3] + row % 3 * stride;
  }

  OUTRIDER_INLINE Words word(int row, int index) const { return splat_word(rows_[row] + index * 4); }

 private:
  const std::byte* rows_[Height];
};

// Splits rows into tiles of nearly equal height, since 7 rows run faster as 4 + 3 than as 6 + 1. Calls
// visit.operator()<Height>(first row, index of the tile).
template <int MostRows, typename Visit>
OUTRIDER_INLINE void for_each_row_tile(int rows, const Visit& visit) {
  const int tiles = (rows + MostRows - 1) / MostRows;
  const int height = rows / tiles;
  const int taller = rows % tiles;
  for (int index = 0; index < tiles; ++index) {
    const int first = index * height + smaller(index, taller);
    with_constant<MostRows>(height + (index < taller ? 1 : 0),
                            [&]<int Height>() { visit.template operator()<Height>(first, index); });
  }
}

// Runs the tile's arithmetic with nothing to load, to measure the core's limit. Returns the number of vector products.
template <typename Arithmetic, typename Sum, typename Operand, int Height>
OUTRIDER_INLINE double spin_tile(int rounds) {
  Tile<Sum, Height, kTileVectors> tile;
  tile.for_each([](Sum& sum, int, int) OUTRIDER_INLINE_LAMBDA { sum = opaque(Sum{}); });
  Operand operand{};
  for (int round = 0; round < rounds; ++round) {
    tile.for_each([&](Sum& sum, int, int) OUTRIDER_INLINE_LAMBDA {
      operand = opaque(operand);
      sum = Arithmetic::add_product(sum, operand, operand);
    });
  }
  tile.for_each([](Sum& sum, int, int) OUTRIDER_INLINE_LAMBDA { opaque(sum); });
  return static_cast<double>(rounds) * Height * kTileVectors;
}

}  // namespace outrider::cpu::OUTRIDER_ISA
