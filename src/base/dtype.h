#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace outrider {

// Element types. Models compute in the first three; checkpoints may hold any.
enum class DType : std::uint8_t {
  kFloat32,
  kBFloat16,
  kFloat16,
  kFloat64,
  kFloat8E4M3,
  kFloat8E5M2,
  kInt64,
  kInt32,
  kInt16,
  kInt8,
  kUInt8,
  kBool,
};

std::size_t size_of(DType type);
std::string_view name_of(DType type);

inline float from_bfloat16(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

// Narrowing rounds to the nearest value, ties to even.
inline std::uint16_t to_bfloat16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if (std::isnan(value)) return static_cast<std::uint16_t>((bits >> 16) | 0x40);
  return static_cast<std::uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

float from_float16(std::uint16_t bits);
std::uint16_t to_float16(float value);

// Whether `convert` reads the type.
bool is_plain_float(DType type);
// Converts `count` values from a plain floating-point type to one of the three that models compute in.
void convert(const std::byte* source, DType from, std::byte* target, DType to, std::size_t count);

}  // namespace outrider
