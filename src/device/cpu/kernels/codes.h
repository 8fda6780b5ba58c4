#pragma once

#include "base/block_format.h"
#include "device/cpu/kernels/simd.h"

// How quantized weights are stored. A step covers four inputs: each lane holds one output's four codes, a byte each.
// Narrower codes share their bytes between steps, so that a shift and a mask unpack them and no lane ever moves.
namespace outrider::cpu::OUTRIDER_ISA {

inline constexpr int kStepDepth = 4;

// A unit is a few steps, stored as planes of a panel's width. Eight bits take a plane for each step. Fewer take a plane
// for the low four bits of two steps, and then one for all the steps' remaining bits. One or two bits take a plane for
// all. Three take one for two steps, and the last two steps share the top two bits of all three planes.
template <int Bits>
struct Codes {
  static constexpr int kSteps = Bits % 2 == 1 ? 8 : 4;
  static constexpr int kDepth = kSteps * kStepDepth;
  static constexpr int kPlanes = kSteps * Bits / 8;
  static constexpr int kPlaneBytes = kPanelWidth * kStepDepth;
  static constexpr int kBytes = kPlanes * kPlaneBytes;
  static constexpr int kBias = 1 << (Bits - 1);
  static constexpr int kHighBits = Bits - 4;

  static OUTRIDER_INLINE Words unpack(const std::byte* unit, int step, int vector) {
    const auto plane = [&](int index) OUTRIDER_INLINE_LAMBDA {
      return load<Words>(unit + index * kPlaneBytes + vector * sizeof(Words));
    };
    if constexpr (Bits == 8) {
      return plane(step);
    } else if constexpr (Bits <= 2) {
      return plane(0) >> (step * Bits) & ((1U << Bits) - 1) * 0x01010101;
    } else if constexpr (Bits == 3) {
      if (step < 6) return plane(step / 2) >> (step % 2 * 3) & 0x07070707;
      return (plane(step - 6) >> 6 & 0x03030303) | (plane(2) >> (step - 2) & 0x04040404);
    } else {
      const Words low = plane(step / 2) >> (step % 2 * 4) & 0x0f0f0f0f;
      if constexpr (Bits == 4) return low;
      const int shift = step * kHighBits - 4;
      const Words high = shift < 0 ? plane(kPlanes - 1) << -shift : plane(kPlanes - 1) >> shift;
      return low | (high & ((1U << kHighBits) - 1) * 0x10101010);
    }
  }

  // Into a unit that began as zeros.
  static OUTRIDER_INLINE void pack(Words codes, int step, int vector, std::byte* unit) {
    const auto add = [&](int index, Words bits) OUTRIDER_INLINE_LAMBDA {
      std::byte* place = unit + index * kPlaneBytes + vector * sizeof(Words);
      store(place, load<Words>(place) | bits);
    };
    if constexpr (Bits == 8) return add(step, codes);
    if constexpr (Bits <= 2) return add(0, codes << (step * Bits));
    if constexpr (Bits == 3) {
      if (step < 6) return add(step / 2, codes << (step % 2 * 3));
      add(step - 6, (codes & 0x03030303) << 6);
      return add(2, (codes & 0x04040404) << (step - 2));
    }
    add(step / 2, (codes & 0x0f0f0f0f) << (step % 2 * 4));
    if constexpr (Bits > 4) add(kPlanes - 1, (codes & 0xf0f0f0f0) >> 4 << (step * kHighBits));
  }
};

}  // namespace outrider::cpu::OUTRIDER_ISA
