#pragma once

#include <emulator/float16.h>

#include <bit>
#include <cstdint>

namespace emulator {

struct Bfloat16Format {
  static unsigned short encode(float value) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
  static float decode(unsigned short bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
};

}  // namespace emulator

using __nv_bfloat16 = emulator::Float16<emulator::Bfloat16Format>;
using __nv_bfloat162 = emulator::Pair<__nv_bfloat16>;

inline __nv_bfloat16 __float2bfloat16(float value) { return value; }
inline __nv_bfloat16 __float2bfloat16_rn(float value) { return value; }
inline float __bfloat162float(__nv_bfloat16 value) { return value; }
inline __nv_bfloat16 __ushort_as_bfloat16(unsigned short bits) { return __nv_bfloat16::from_bits(bits); }
inline unsigned short __bfloat16_as_ushort(__nv_bfloat16 value) { return bits_of(value); }
inline __nv_bfloat162 __bfloat162bfloat162(__nv_bfloat16 value) { return {value, value}; }
inline __nv_bfloat162 __float2bfloat162_rn(float value) { return {value, value}; }
inline __nv_bfloat162 __floats2bfloat162_rn(float low, float high) { return {low, high}; }
inline float2 __bfloat1622float2(__nv_bfloat162 pair) { return {pair.x, pair.y}; }
