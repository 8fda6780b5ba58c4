#include "checkpoint/quantized/module.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace outrider::quantized {
namespace {

bool is_matrix(const HostTensor& tensor) {
  return tensor.shape.size() == 2 && std::ranges::min(tensor.shape) > 0 &&
         std::ranges::max(tensor.shape) <= kLongestSide;
}

// E8M0: each byte is a float32's exponent.
HostTensor powers_of_two(const HostTensor& exponents) {
  HostTensor powers = exponents;
  powers.dtype = DType::kFloat32;
  powers.read = [read = exponents.read](std::size_t offset, std::span<std::byte> target) {
    std::vector<std::byte> bytes((offset % sizeof(float) + target.size() + sizeof(float) - 1) / sizeof(float));
    read(offset / sizeof(float), bytes);
    std::vector<float> values;
    for (const std::byte byte : bytes) values.push_back(std::ldexp(1.0F, std::to_integer<int>(byte) - 127));
    std::ranges::copy(std::as_bytes(std::span(values)).subspan(offset % sizeof(float), target.size()), target.begin());
  };
  return powers;
}

}  // namespace

std::optional<DType> Module::type_of(std::string_view suffix) const {
  const auto entry = tensors_.find(fmt::format("{}.{}", name_, suffix));
  if (entry == tensors_.end()) return {};
  return entry->second.dtype;
}

std::optional<HostTensor> Module::take_if_present(std::string_view suffix) {
  auto entry = tensors_.extract(fmt::format("{}.{}", name_, suffix));
  if (!entry) return {};
  return entry.mapped();
}

HostTensor Module::take(std::string_view suffix) {
  if (auto tensor = take_if_present(suffix)) return *tensor;
  fail("{} has no tensor {}.{}; the weights are incomplete, so fetch them again", origin_, name_, suffix);
}

HostTensor Module::take_matrix(std::string_view suffix) {
  HostTensor matrix = take(suffix);
  if (!is_matrix(matrix)) refuse(matrix, "is not a matrix");
  return matrix;
}

HostTensor Module::take_words(std::string_view suffix) {
  HostTensor words = take(suffix);
  if (words.dtype != DType::kInt32 || !is_matrix(words)) refuse(words, "is not a matrix of int32");
  return words;
}

HostTensor Module::take_bytes(std::string_view suffix) {
  HostTensor bytes = take(suffix);
  if ((bytes.dtype != DType::kInt8 && bytes.dtype != DType::kFloat8E4M3) || !is_matrix(bytes))
    refuse(bytes, "has a scale but is not a matrix of int8 or float8_e4m3fn");
  return bytes;
}

HostTensor Module::take_scales(std::string_view suffix) {
  HostTensor scales = take(suffix);
  if (scales.shape.size() < 2) scales.shape.resize(2, 1);
  if (scales.dtype == DType::kUInt8) scales = powers_of_two(scales);
  if (!is_plain_float(scales.dtype)) refuse(scales, "has a scale_dtype that is not supported");
  if (!is_matrix(scales)) refuse(scales, "is not a matrix");
  return scales;
}

std::optional<HostTensor> Module::like_scales(std::optional<HostTensor> zeros, const HostTensor& scales) const {
  if (!zeros) return {};
  if (zeros->dtype != DType::kInt8) refuse(*zeros, "has another zp_dtype than int8");
  if (zeros->elements() != scales.elements()) refuse(*zeros, "is not one for each scale");
  zeros->shape = scales.shape;
  return zeros;
}

void Module::require_shape(const HostTensor& tensor, const std::vector<std::int64_t>& shape) const {
  if (tensor.shape != shape) refuse(tensor, fmt::format("should have the shape {}", describe_shape(shape)));
}

void Module::refuse(const HostTensor& tensor, std::string_view cause) const {
  fail("tensor {} of {}, which is {} {}, {}; check that the weights and their quantization_config are of one model",
       tensor.name, origin_, name_of(tensor.dtype), describe_shape(tensor.shape), cause);
}

int Module::span_of(const HostTensor& scales, std::int64_t size, std::int64_t count,
                    std::span<const int> stated) const {
  int found = 0;
  for (const int span : stated) {
    if (span <= 0 || (size + span - 1) / span != count) continue;
    if (found != 0 && found != span && count > 1) refuse(scales, "fits more than one group_size or block_structure");
    found = span;
  }
  if (found != 0) return found;
  if (size % count != 0) refuse(scales, fmt::format("does not divide {} weights evenly", size));
  return static_cast<int>(size / count);
}

std::vector<int> Module::groups_of_inputs(const std::optional<HostTensor>& index, const HostTensor& scales,
                                          std::int64_t inputs, std::int64_t groups, std::span<const int> stated) const {
  if (index && index->elements() > 0) {
    require_shape(*index, {inputs});
    const std::vector<std::int64_t> listed = index->to_integers();
    const auto [lowest, highest] = std::ranges::minmax(listed);
    if (lowest >= 0 && highest < groups) return {listed.begin(), listed.end()};
    // An index that was never filled in is all -1.
    if (lowest != -1 || highest != -1)
      refuse(*index, fmt::format("names other groups than the {} that there are", groups));
  }
  const int span = span_of(scales, inputs, groups, stated);
  std::vector<int> group_of(inputs);
  for (int input = 0; input < inputs; ++input) group_of[input] = input / span;
  return group_of;
}

BlockFormat integer_format(int bits, DType scale_type, bool has_zero_points) {
  if (scale_type == DType::kFloat16 && !has_zero_points && bits >= 4 && bits != 7) return {.bits = bits};
  const int stored = bits <= 4 ? 4 : 8;
  return {stored, 0, has_zero_points || bits != stored, BlockFormat::Grid::kSingle};
}

}  // namespace outrider::quantized
