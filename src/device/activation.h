#pragma once

#include <cstdint>

namespace outrider {

enum class Activation : std::uint8_t {
  kNone,
  kRelu,
  kSilu,
  kGelu,
  kGeluTanh,
  kClampedSwish,
  kSigmoid,
  kReluSquared,
  kClampedSilu
};

// kClampedSwish is x * sigmoid(slope * x) of an x that is at most the limit. What it gates is clamped to the limit on
// both sides, and raised by one.
inline constexpr float kSwishSlope = 1.702F;
inline constexpr float kSwishLimit = 7;
// kClampedSilu is the SiLU of an x that is at most this. What it gates is clamped to it on both sides.
inline constexpr float kSiluLimit = 10;

}  // namespace outrider
