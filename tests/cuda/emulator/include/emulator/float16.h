#pragma once

#include <cuda_runtime.h>

namespace emulator {

// What __half and __nv_bfloat16 have in common. `Format` converts between float and the bits.
template <typename Format>
struct Float16 {
  Float16() = default;
  Float16(float value) : bits(Format::encode(value)) {}
  operator float() const { return Format::decode(bits); }

  // Float has more than twice the precision, so rounding twice does no harm.
  friend Float16 operator+(Float16 a, Float16 b) { return float{a} + float{b}; }
  friend Float16 operator-(Float16 a, Float16 b) { return float{a} - float{b}; }
  friend Float16 operator*(Float16 a, Float16 b) { return float{a} * float{b}; }
  friend Float16 __hadd(Float16 a, Float16 b) { return a + b; }
  friend Float16 __hsub(Float16 a, Float16 b) { return a - b; }
  friend Float16 __hmul(Float16 a, Float16 b) { return a * b; }

  static Float16 from_bits(unsigned short bits) { return __builtin_bit_cast(Float16, bits); }
  friend unsigned short bits_of(Float16 value) { return value.bits; }

 private:
  unsigned short bits;
};

template <typename T>
struct alignas(4) Pair {
  friend Pair __hadd2(Pair a, Pair b) { return {a.x + b.x, a.y + b.y}; }
  friend Pair __hsub2(Pair a, Pair b) { return {a.x - b.x, a.y - b.y}; }
  friend Pair __hmul2(Pair a, Pair b) { return {a.x * b.x, a.y * b.y}; }
  friend Pair __hfma2(Pair a, Pair b, Pair c) { return {fused(a.x, b.x, c.x), fused(a.y, b.y, c.y)}; }
  friend float __low2float(Pair pair) { return pair.x; }
  friend float __high2float(Pair pair) { return pair.y; }

  T x, y;

 private:
  static T fused(float a, float b, float c) { return a * b + c; }
};

}  // namespace emulator
