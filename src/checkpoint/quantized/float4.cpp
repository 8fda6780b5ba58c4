#include "checkpoint/quantized/float4.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/quantized/module.h"

namespace outrider {
namespace {

constexpr int kExponentBias = 127;
// Between these, float16 holds a scale and all its multiples.
constexpr int kLowestExponent = -23;
constexpr int kHighestExponent = 13;
constexpr int kFloat8NotANumber = 127;

std::vector<std::uint8_t> bytes_of_rows(const HostTensor& tensor, int first, int count) {
  const std::size_t row_bytes = tensor.bytes() / tensor.shape[0];
  std::vector<std::uint8_t> bytes(count * row_bytes);
  tensor.read(first * row_bytes, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

float power_of_two(int exponent, std::span<const std::uint8_t> codes, const std::string& name) {
  if (exponent >= kLowestExponent && exponent <= kHighestExponent) return std::ldexp(1.0F, exponent);
  if (std::ranges::all_of(codes, [](int code) { return kE2M1.values[code] == 0; })) return 0;
  if (exponent > 0) fail("tensor {} has a scale of 2^{}, which no model can have; fetch it again", name, exponent);
  static std::atomic_flag warned;
  if (!warned.test_and_set()) log::warning("Groups of weights below 4e-7, such as in {}, are read as zeros", name);
  return 0;
}

// `grid_of` is given a group's stored scale and its codes.
template <typename GridOf>
CodedMatrix read_pairs(const BlockFormat& format, const HostTensor& pairs, const HostTensor& scales, GridOf grid_of) {
  const int depth = static_cast<int>(scales.shape[1]) * format.group;
  CodedMatrix matrix{format, static_cast<int>(scales.shape[0]), depth, depth};
  matrix.read = [=, group = format.group](int first, int count, std::uint8_t* codes, GroupGrid* grids) {
    std::uint8_t* next = codes;
    for (const std::uint8_t pair : bytes_of_rows(pairs, first, count)) {
      *next++ = pair & 0xf;
      *next++ = pair >> 4;
    }
    for (const int scale : bytes_of_rows(scales, first, count)) {
      *grids++ = grid_of(scale, std::span<const std::uint8_t>(codes, group));
      codes += group;
    }
  };
  return matrix;
}

}  // namespace

CodedMatrix read_mxfp4(const HostTensor& pairs, const HostTensor& scales) {
  for (const HostTensor* tensor : {&pairs, &scales}) {
    if (tensor->dtype != DType::kUInt8)
      fail("tensor {} holds {} values, where MXFP4 has bytes", tensor->name, name_of(tensor->dtype));
  }
  return read_pairs(kMxfp4, pairs, scales, [name = scales.name](int scale, std::span<const std::uint8_t> codes) {
    return GroupGrid{.scale = power_of_two(scale - kExponentBias, codes, name)};
  });
}

CodedMatrix read_nvfp4(const HostTensor& pairs, const HostTensor& scales, float global_scale) {
  return read_pairs(kNvfp4, pairs, scales, [=, name = scales.name](int scale, std::span<const std::uint8_t> /*codes*/) {
    if (scale >= kFloat8NotANumber) fail("tensor {} has a scale that is negative or NaN; fetch it again", name);
    return GroupGrid{.scale = global_scale, .scale_factor = static_cast<std::int8_t>(scale)};
  });
}

CodedMatrix quantized::read_float4(Module& module, std::string_view pairs_suffix, std::string_view scale_suffix) {
  HostTensor pairs = module.take_matrix(pairs_suffix);
  pairs.dtype = DType::kUInt8;
  const HostTensor scales = module.take_matrix(scale_suffix);
  const bool has_exponents = scales.dtype == DType::kUInt8;
  if (!has_exponents && scales.dtype != DType::kFloat8E4M3) module.refuse(scales, "is neither E4M3 nor exponents");
  module.require_shape(pairs, {scales.shape[0], scales.shape[1] * (has_exponents ? kMxfp4 : kNvfp4).group / 2});
  if (has_exponents) return read_mxfp4(pairs, scales);

  // ModelOpt's multiplies, and compressed-tensors' divides.
  const bool divides = pairs_suffix == "weight_packed";
  const HostTensor global = module.take(divides ? "weight_global_scale" : "weight_scale_2");
  if (global.elements() != 1) module.refuse(global, "is not one number");
  const float stored = global.to_floats().front();
  const float scale = divides ? 1 / stored : stored;
  if (!std::isfinite(scale)) module.refuse(global, "gives no finite scale");
  return read_nvfp4(pairs, scales, scale);
}

}  // namespace outrider
