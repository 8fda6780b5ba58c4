#pragma once

#include "device/cpu/kernels/tile.h"

// Arm's matrix instructions take two rows by two outputs over two steps. Arm defines BFMMLA as one BFDOT after another,
// so a row has the same bits in a pair as alone.
#if defined(__ARM_FEATURE_MATMUL_INT8) || defined(OUTRIDER_NEON_BF16)
namespace outrider::cpu::OUTRIDER_ISA {

#if defined(__ARM_FEATURE_MATMUL_INT8)
OUTRIDER_INLINE Ints add_matrix_product(Ints sums, Words rows, Words outputs) {
  return vmmlaq_s32(sums, bits_as<int8x16_t>(rows), bits_as<int8x16_t>(outputs));
}
#endif
#if defined(OUTRIDER_NEON_BF16)
OUTRIDER_INLINE Floats add_matrix_product(Floats sums, Words rows, Words outputs) {
  return vbfmmlaq_f32(sums, bits_as<bfloat16x8_t>(rows), bits_as<bfloat16x8_t>(outputs));
}
#endif

// A tile's sums in squares of two by two. An odd last row is paired with itself.
template <typename Sum, int Height, int Vectors>
class RowPairs {
 public:
  OUTRIDER_INLINE explicit RowPairs(const Tile<Sum, Height, Vectors>& tile) {
    squares_.for_each([&](Sum& square, int pair, int index) OUTRIDER_INLINE_LAMBDA {
      square = halves_of(tile.sums[2 * pair][index / 2], tile.sums[partner(pair)][index / 2], index % 2);
    });
  }

  // The weights are weights(step, vector).
  template <typename Input, typename Weights>
  OUTRIDER_INLINE void add_two_steps(const Input* input, std::ptrdiff_t stride, const Weights& weights) {
    Words rows[kPairs];
    OUTRIDER_UNROLL
    for (int pair = 0; pair < kPairs; ++pair) {
      rows[pair] =
          vcombine_u32(load<uint32x2_t>(input + 2 * pair * stride), load<uint32x2_t>(input + partner(pair) * stride));
    }
    OUTRIDER_UNROLL
    for (int vector = 0; vector < Vectors; ++vector) {
      const Words now = weights(0, vector);
      const Words next = weights(1, vector);
      OUTRIDER_UNROLL
      for (int pair = 0; pair < kPairs; ++pair) {
        Sum* sums = &squares_.sums[pair][2 * vector];
        sums[0] = add_matrix_product(sums[0], rows[pair], vzip1q_u32(now, next));
        sums[1] = add_matrix_product(sums[1], rows[pair], vzip2q_u32(now, next));
      }
    }
  }

  OUTRIDER_INLINE void copy_to(Tile<Sum, Height, Vectors>& tile) const {
    tile.for_each([&](Sum& sum, int row, int vector) OUTRIDER_INLINE_LAMBDA {
      sum = halves_of(squares_.sums[row / 2][2 * vector], squares_.sums[row / 2][2 * vector + 1], row % 2);
    });
  }

 private:
  static constexpr int kPairs = (Height + 1) / 2;

  static constexpr int partner(int pair) { return smaller(2 * pair + 1, Height - 1); }
  static OUTRIDER_INLINE Sum halves_of(Sum a, Sum b, int half) {
    return half == 0 ? __builtin_shufflevector(a, b, 0, 1, 4, 5) : __builtin_shufflevector(a, b, 2, 3, 6, 7);
  }

  Tile<Sum, kPairs, 2 * Vectors> squares_;
};

}  // namespace outrider::cpu::OUTRIDER_ISA
#endif
