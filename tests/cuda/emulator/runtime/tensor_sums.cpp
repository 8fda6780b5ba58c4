#include "runtime/tensor_sums.h"

#include <cstdint>

namespace emulator {
namespace {

using Floats = float __attribute__((vector_size(32)));
using Ints = std::int32_t __attribute__((vector_size(32)));

// Adds some products to each of eight sums. As in tensor cores, the products are exact, all terms are cut off below the
// largest one's first `Bits`, and the total is truncated.
template <int Count, int Bits>
[[gnu::always_inline]] inline void accumulate(Floats& sums, const float* a, const float* b, int b_stride) {
  Floats products[Count];
  Floats plain = sums;
  Ints exponent = reinterpret_cast<Ints>(sums) & 0x7f800000;
#pragma GCC unroll 8
  for (int k = 0; k < Count; ++k) {
    products[k] = *reinterpret_cast<const Floats*>(b + k * b_stride) * a[k];
    plain += products[k];
    const Ints own = reinterpret_cast<Ints>(products[k]) & 0x7f800000;
    exponent = own > exponent ? own : exponent;
  }
  const Ints is_special = exponent == 0x7f800000;
  const Ints unit = (exponent > (Bits << 23) ? exponent : Ints{} + (Bits << 23)) - ((Bits - 1) << 23);
  const auto per_unit = reinterpret_cast<Floats>((254 << 23) - unit);
  Ints total = __builtin_convertvector(sums * per_unit, Ints);
#pragma GCC unroll 8
  for (const Floats& product : products) total += __builtin_convertvector(product * per_unit, Ints);

  constexpr int kKept = Bits < 24 ? -(1 << (24 - Bits)) : -1;
  const Floats nearest = __builtin_convertvector(total, Floats);
  const Ints back = __builtin_convertvector(nearest, Ints);
  const Ints is_rounded_up = total < 0 ? back < total : back > total;
  const auto truncated = reinterpret_cast<Floats>((reinterpret_cast<Ints>(nearest) + is_rounded_up) & kKept);
  sums = is_special ? plain : truncated * reinterpret_cast<Floats>(unit);
}

}  // namespace

#ifdef __x86_64__
[[gnu::target_clones("avx2", "default")]]
#endif
void add_products(int rows, int columns, int depth, const float* a, const float* b, float* sums) {
  constexpr int kSummedAtOnce = 8;
  for (int k = 0; k < depth; k += kSummedAtOnce) {
    auto* sum = reinterpret_cast<Floats*>(sums);
    for (int row = 0; row < rows; ++row) {
      for (int column = 0; column < columns; column += 8)
        accumulate<kSummedAtOnce, 25>(*sum++, a + row * depth + k, b + k * columns + column, columns);
    }
  }
}

#ifdef __x86_64__
[[gnu::target_clones("avx2", "default")]]
#endif
void add_float8_products(int rows, int columns, const float* a, const float* b, float* sums) {
  constexpr int kDepth = 32;
  auto* sum = reinterpret_cast<Floats*>(sums);
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < columns; column += 8)
      accumulate<kDepth, 14>(*sum++, a + row * kDepth, b + column, columns);
  }
}

}  // namespace emulator
