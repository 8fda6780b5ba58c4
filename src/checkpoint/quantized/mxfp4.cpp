#include "checkpoint/quantized/mxfp4.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <vector>

#include "base/error.h"
#include "base/log.h"

namespace outrider {
namespace {

constexpr int kGroupBytes = kMxfp4Group / 2;
constexpr int kMiddle = 16;
// The middle, plus twice each E2M1 value.
constexpr std::uint8_t kCodes[] = {16, 17, 18, 19, 20, 22, 24, 28, 16, 15, 14, 13, 12, 10, 8, 4};
// The exponent's own bias, and one for that doubling.
constexpr int kExponentBias = 128;
// Between these, float16 holds a scale and all its multiples.
constexpr int kLowestExponent = -24;
constexpr int kHighestExponent = 12;

std::vector<std::uint8_t> bytes_of_rows(const HostTensor& tensor, int first, int count) {
  const std::size_t row_bytes = tensor.bytes() / tensor.shape[0];
  std::vector<std::uint8_t> bytes(count * row_bytes);
  tensor.read(first * row_bytes, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

float scale_of(int exponent, std::span<const std::uint8_t> codes, const std::string& name) {
  if (exponent >= kLowestExponent && exponent <= kHighestExponent) return std::ldexp(1.0F, exponent);
  if (std::ranges::all_of(codes, [](int code) { return code == kMiddle; })) return 0;
  if (exponent > 0) fail("tensor {} has a scale of 2^{}, which no model can have; fetch it again", name, exponent + 1);
  static std::atomic_flag warned;
  if (!warned.test_and_set()) log::warning("Groups of weights below 4e-7, such as in {}, are read as zeros", name);
  return 0;
}

}  // namespace

CodedMatrix read_mxfp4(const HostTensor& blocks, const HostTensor& scales) {
  for (const HostTensor* tensor : {&blocks, &scales}) {
    if (tensor->dtype != DType::kUInt8)
      fail("tensor {} holds {} values, where MXFP4 has bytes", tensor->name, name_of(tensor->dtype));
  }
  const int depth = static_cast<int>(scales.shape[1]) * kMxfp4Group;
  CodedMatrix matrix{{.bits = 5, .group = kMxfp4Group}, static_cast<int>(scales.shape[0]), depth, depth};
  matrix.read = [blocks, scales](int first, int count, std::uint8_t* codes, GroupGrid* grids) {
    const std::vector<std::uint8_t> packed = bytes_of_rows(blocks, first, count);
    const std::uint8_t* pair = packed.data();
    for (const int exponent : bytes_of_rows(scales, first, count)) {
      for (const std::uint8_t* end = pair + kGroupBytes; pair < end; ++pair) {
        *codes++ = kCodes[*pair & 0xf];
        *codes++ = kCodes[*pair >> 4];
      }
      *grids++ = {.scale = scale_of(exponent - kExponentBias, {codes - kMxfp4Group, codes}, scales.name),
                  .zero = kMiddle};
    }
  };
  return matrix;
}

}  // namespace outrider
