#pragma once

#include "device/cuda/kernels/primitives.h"

// The cache's 8-bit types, which hold the same values as on the CPU. An 8-bit float is a float16 cut down to its sign
// and seven more bits. For E4M3 the exponent loses its top bit, so values are 2^-8 of what that standard calls them.
namespace outrider::cuda {

// The magnitude to which the largest value of a key or a value is scaled.
__device__ __forceinline__ float largest_code(Element stored) {
  return stored == Element::kInt8 ? 127 : stored == Element::kFloat8E4M3 ? 448.0F / 256 : 57344;
}

__device__ __forceinline__ unsigned char encode(Element stored, float value) {
  if (stored == Element::kInt8) return static_cast<unsigned char>(__float2int_rn(value));
  const int dropped = stored == Element::kFloat8E4M3 ? 7 : 8;
  const unsigned bits = __half_as_ushort(__float2half_rn(value));
  const unsigned magnitude = ((bits & 0x7fff) + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
  return static_cast<unsigned char>(magnitude | bits >> 15 << 7);
}

// Two codes, each in the low byte of a half. Conversion instructions would be several times slower than this.
__device__ __forceinline__ float2 decode_two(Element stored, unsigned codes) {
  if (stored == Element::kInt8) {
    constexpr unsigned k1152 = 0x64806480;  // 1024 + 128, in a range where float16 counts in ones.
    return __half22float2(__hsub2(bits_as<__half2>(codes ^ k1152), bits_as<__half2>(unsigned{k1152})));
  }
  const unsigned bits = stored == Element::kFloat8E5M2 ? codes << 8 : (codes + (codes & 0x00800080)) << 7;
  return __half22float2(bits_as<__half2>(bits));
}

__device__ __forceinline__ float4 decode_four(Element stored, unsigned codes, float scale) {
  const float2 first = decode_two(stored, __byte_perm(codes, 0, 0x4140));
  const float2 second = decode_two(stored, __byte_perm(codes, 0, 0x4342));
  return {first.x * scale, first.y * scale, second.x * scale, second.y * scale};
}

}  // namespace outrider::cuda
