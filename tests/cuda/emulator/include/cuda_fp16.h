#pragma once

#include <emulator/float16.h>
#include <emulator/small_float.h>

namespace emulator {

struct HalfFormat {
  static unsigned short encode(float value) { return Fp16::encode(value, Fp16::kInfinity); }
  static float decode(unsigned short bits) { return Fp16::decode(bits, Fp16::kInfinity); }
};

}  // namespace emulator

using __half = emulator::Float16<emulator::HalfFormat>;
using __half2 = emulator::Pair<__half>;
using half = __half;
using half2 = __half2;

inline __half __float2half(float value) { return value; }
inline __half __float2half_rn(float value) { return value; }
inline __half __int2half_rn(int value) { return static_cast<float>(value); }
inline float __half2float(__half value) { return value; }
inline __half __ushort_as_half(unsigned short bits) { return __half::from_bits(bits); }
inline unsigned short __half_as_ushort(__half value) { return bits_of(value); }
inline __half2 __half2half2(__half value) { return {value, value}; }
inline __half2 __halves2half2(__half low, __half high) { return {low, high}; }
inline __half2 __float2half2_rn(float value) { return {value, value}; }
inline __half2 __floats2half2_rn(float low, float high) { return {low, high}; }
inline float2 __half22float2(__half2 pair) { return {pair.x, pair.y}; }
