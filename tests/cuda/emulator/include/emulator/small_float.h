#pragma once

#include <bit>
#include <cstdint>

namespace emulator {

// Conversions for floats of `kExponent` and `kFraction` bits, whose range is less than that of float.
template <int kExponent, int kFraction>
struct SmallFloat {
  static constexpr int kDropped = 23 - kFraction;
  static constexpr int kSignShift = 31 - kExponent - kFraction;
  static constexpr std::uint32_t kSign = 1U << (kExponent + kFraction);
  static constexpr std::uint32_t kNan = kSign - 1;
  static constexpr std::uint32_t kInfinity = kSign - (1U << kFraction);
  static constexpr std::uint32_t kRebias = (128U - (1U << (kExponent - 1))) << 23;
  static constexpr std::uint32_t kLeastNormal = kRebias + (1U << 23);

  // To the nearest, ties to even. Greater magnitudes than the code `limit` give that code.
  static std::uint32_t encode(float value, std::uint32_t limit) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = bits & 0x7fffffff;
    if (magnitude > 0x7f800000) return kNan;
    std::uint32_t code = 0;
    if (magnitude < kLeastNormal) {
      // The addition rounds at the place of the last subnormal bit.
      constexpr std::uint32_t kAnchor = kLeastNormal + (kDropped << 23);
      code = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + std::bit_cast<float>(kAnchor)) - kAnchor;
    } else {
      code = (magnitude - kRebias + (1U << (kDropped - 1)) - 1 + (magnitude >> kDropped & 1)) >> kDropped;
    }
    return (code < limit ? code : limit) | (bits >> kSignShift & kSign);
  }

  // Codes from `first_special` up are infinities and NaNs.
  static float decode(std::uint32_t code, std::uint32_t first_special) {
    const std::uint32_t magnitude = code & kNan;
    const std::uint32_t shifted = magnitude << kDropped;
    const float subnormal = std::bit_cast<float>(shifted + kLeastNormal) - std::bit_cast<float>(kLeastNormal);
    const std::uint32_t finite = magnitude >> kFraction ? shifted + kRebias : std::bit_cast<std::uint32_t>(subnormal);
    const std::uint32_t bits = magnitude >= first_special ? shifted | 0x7f800000 : finite;
    return std::bit_cast<float>(bits | (code & kSign) << kSignShift);
  }
};

using Fp16 = SmallFloat<5, 10>;

}  // namespace emulator
