#pragma once

#include "device/cuda/kernels/weight_grids.h"

// Turns codes into weights, two to an instruction. Every kernel does it so, and thus multiplies the same values: the
// float16 nearest to each exact one.
namespace outrider::cuda {

// A scale and an offset for each of two codes.
struct GridPair {
  __half2 scales;
  __half2 offsets;
};

// From two grids as they are stored.
__device__ __forceinline__ GridPair pair_grids(unsigned first, unsigned second) {
  return {bits_as<__half2>(__byte_perm(first, second, 0x5410)), bits_as<__half2>(__byte_perm(first, second, 0x7632))};
}

// For a code in each half, its level.
template <int Bits>
__device__ __forceinline__ unsigned look_up_pair(unsigned codes, const LevelBytes& levels) {
  const unsigned selector = codes | codes >> 12;
  const auto among_eight = [&](int word) {
    return __byte_perm(__byte_perm(levels.low[word], levels.low[word + 1], selector),
                       __byte_perm(levels.high[word], levels.high[word + 1], selector), 0x5140);
  };
  if constexpr (Bits < 4) return among_eight(0);
  const unsigned upper = (codes >> 3 & 0x00010001) * 0xffff;
  return (among_eight(0) & ~upper) | (among_eight(2) & upper);
}

// `Uneven` codes are E4M3 numbers if they have eight bits, and else have levels. `low` and `high` are words of a
// strip's planes, shifted so that its first step's fields are lowest.
template <int Bits, bool Uneven>
__device__ __forceinline__ unsigned dequantize_pair(unsigned low, unsigned high, int step, const GridPair& grids,
                                                    const LevelBytes& levels) {
  constexpr int kLowBits = low_bits(Bits);
  constexpr int kHighBits = Bits - kLowBits;
  // These have a value in each half. From 1024 on, float16 counts in ones, so a code can be written into its low bits.
  constexpr unsigned k1024 = 0x64006400;
  constexpr unsigned kMiddle = k1024 + (0x00010001 << (Bits - 1));
  constexpr unsigned kLowMask = ((1 << kLowBits) - 1) * 0x00010001;
  constexpr unsigned kHighMask = ((1 << kHighBits) - 1) * 0x00010001 << kLowBits;
  unsigned codes = (low >> (step * kLowBits) & kLowMask) | (Uneven ? 0 : k1024);
  if constexpr (kHighBits > 0) codes |= high >> (step * kHighBits) << kLowBits & kHighMask;
  if constexpr (Uneven) codes = Bits == 8 ? widen_float8_pair(codes) : look_up_pair<Bits>(codes, levels);
  const __half2 centered =
      Uneven ? bits_as<__half2>(codes) : __hsub2(bits_as<__half2>(codes), bits_as<__half2>(unsigned{kMiddle}));
  return bits_as<unsigned>(__hfma2(centered, grids.scales, grids.offsets));
}

// Calls visit.operator()<Bits, Uneven>() for a quantized layout. Indices have no bits.
template <typename Visit>
auto with_codes(const WeightLayout& layout, const Visit& visit) {
  if (layout.is_float8 != 0) return visit.template operator()<8, true>();
  if (layout.is_indexed()) return visit.template operator()<0, true>();
  if (layout.bits == 1) return visit.template operator()<1, true>();
  if (layout.bits == 2) return visit.template operator()<2, true>();
  if (layout.bits == 3) return visit.template operator()<3, true>();
  if (layout.has_levels != 0) return visit.template operator()<4, true>();
  if (layout.bits == 4) return visit.template operator()<4, false>();
  if (layout.bits == 5) return visit.template operator()<5, false>();
  return layout.bits == 6 ? visit.template operator()<6, false>() : visit.template operator()<8, false>();
}

}  // namespace outrider::cuda
