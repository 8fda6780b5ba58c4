// compressed-tensors and FP8, whose tensors have a row for each output.
#include <algorithm>
#include <set>

#include "checkpoint/quantized/module.h"
#include "checkpoint/quantized/packed_words.h"

namespace outrider::quantized {
namespace {

constexpr int kMiddleByte = 128;

std::vector<std::byte> read_rows(const HostTensor& matrix, std::int64_t first, std::int64_t count) {
  const HostTensor rows = matrix.rows(first, count);
  std::vector<std::byte> bytes(rows.bytes());
  rows.read(0, bytes);
  return bytes;
}

// Each row of `scales`, and of any signed `zeros`, is for `span` outputs.
void read_grids(const HostTensor& scales, const std::optional<HostTensor>& zeros, int span, int middle, int first,
                int count, GroupGrid* grids) {
  const int top = first / span;
  const int height = (first + count - 1) / span + 1 - top;
  const std::vector<float> values = scales.rows(top, height).to_floats();
  const std::vector<std::byte> shifts = zeros ? read_rows(*zeros, top, height) : std::vector<std::byte>(values.size());
  const std::int64_t groups = scales.shape[1];
  for (int output = first; output < first + count; ++output) {
    for (std::int64_t at = (output / span - top) * groups, end = at + groups; at < end; ++at)
      *grids++ = {.scale = values[at],
                  .zero = static_cast<std::int16_t>(middle + static_cast<std::int8_t>(shifts[at]))};
  }
}

// Zero points are packed along the outputs.
void read_packed_zeros(const HostTensor& words, Packing packing, int first, int count, GroupGrid* grids) {
  const int start = first / packing.run() * packing.run();
  const std::int64_t top = packing.words_for(start);
  const std::vector<std::byte> band = read_rows(words, top, packing.words_for(first + count) - top);
  const std::int64_t groups = words.shape[1];
  for (int output = first; output < first + count; ++output) {
    for (std::int64_t group = 0; group < groups; ++group)
      grids++->zero = code_at(&band[4 * group], groups, packing, output - start);
  }
}

bool has_spare_bits(const HostTensor& words, Packing packing) {
  constexpr std::int64_t kRowsLookedAt = 64;
  return std::ranges::all_of(
      words.rows(0, std::min(words.shape[0], kRowsLookedAt)).to_integers(),
      [&](std::int64_t word) { return static_cast<std::uint32_t>(word) >> (packing.run() * packing.bits) == 0; });
}

// Older versions of the library pad each word, and nothing in the config says so. The count of words tells, but for
// narrow matrices and for 7 padded bits beside 8. There the spare bits do.
Packing find_packing(const Module& module, const HostTensor& words, std::int64_t inputs,
                     const std::vector<int>& widths) {
  std::vector<Packing> dense;
  std::vector<Packing> padded;
  for (const int bits : std::set(widths.begin(), widths.end())) {
    if (const Packing packing{bits}; packing.words_for(inputs) == words.shape[1]) dense.push_back(packing);
    if (const Packing packing{bits, true};
        32 % bits != 0 && packing.words_for(inputs) == words.shape[1] && has_spare_bits(words, packing))
      padded.push_back(packing);
  }
  const std::vector<Packing>& fitting = padded.empty() ? dense : padded;
  if (fitting.size() != 1) module.refuse(words, "does not fit exactly one of the config's num_bits");
  return fitting.front();
}

}  // namespace

CodedMatrix read_packed(Module& module, const QuantizationScheme& scheme) {
  const HostTensor words = module.take_words("weight_packed");
  const HostTensor scales = module.take_scales("weight_scale");
  const HostTensor shape = module.take("weight_shape");
  module.require_shape(shape, {2});
  const std::int64_t outputs = words.shape[0];
  const std::int64_t inputs = shape.to_integers()[1];
  const std::int64_t groups = scales.shape[1];
  if (inputs < 1 || inputs > words.shape[1] * 32) module.refuse(shape, "does not fit the packed weights");
  const Packing packing = find_packing(module, words, inputs, scheme.bits);
  const int bits = packing.bits;
  module.require_shape(words, {shape.to_integers()[0], words.shape[1]});
  const int span = module.span_of(scales, outputs, scales.shape[0], scheme.block_outputs);
  const std::optional<HostTensor> zeros = module.take_if_present("weight_zero_point");
  const bool has_packed_zeros = zeros && zeros->dtype == DType::kInt32;
  if (has_packed_zeros) module.require_shape(*zeros, {packing.words_for(outputs), groups});
  const auto plain_zeros = has_packed_zeros ? std::nullopt : module.like_scales(zeros, scales);

  const auto read = [=](int first, int count, std::uint8_t* codes, GroupGrid* grids) {
    const std::vector<std::byte> band = read_rows(words, first, count);
    for (std::int64_t row = 0; row < count; ++row)
      unpack_codes(&band[row * words.shape[1] * 4], packing, inputs, codes + row * inputs);
    read_grids(scales, plain_zeros, span, 1 << (bits - 1), first, count, grids);
    if (has_packed_zeros) read_packed_zeros(*zeros, packing, first, count, grids);
  };
  return arrange_codes(
      integer_format(bits, scales.dtype, zeros.has_value()), static_cast<int>(outputs),
      module.groups_of_inputs(module.take_if_present("weight_g_idx"), scales, inputs, groups, scheme.groups),
      static_cast<int>(groups), read);
}

CodedMatrix read_bytes(Module& module, const QuantizationScheme& scheme, std::string_view scale_suffix) {
  const HostTensor bytes = module.take_bytes("weight");
  const bool is_float8 = bytes.dtype == DType::kFloat8E4M3;
  const HostTensor scales = module.take_scales(scale_suffix);
  std::optional<HostTensor> zeros = module.take_if_present("weight_zero_point");
  // Only symmetric floats get here, but older versions saved their zeros.
  zeros = is_float8 ? std::nullopt : module.like_scales(zeros, scales);
  const std::int64_t outputs = bytes.shape[0];
  const std::int64_t inputs = bytes.shape[1];
  const std::int64_t groups = scales.shape[1];
  const int span = module.span_of(scales, outputs, scales.shape[0], scheme.block_outputs);

  const auto read = [=](int first, int count, std::uint8_t* codes, GroupGrid* grids) {
    const std::span all(codes, count * inputs);
    bytes.read(first * inputs, std::as_writable_bytes(all));
    if (!is_float8) {
      for (std::uint8_t& code : all) code ^= kMiddleByte;
    }
    read_grids(scales, zeros, span, is_float8 ? 0 : kMiddleByte, first, count, grids);
  };
  return arrange_codes(
      is_float8 ? BlockFormat{8, 0, false, BlockFormat::Grid::kFloat8}
                : integer_format(8, scales.dtype, zeros.has_value()),
      static_cast<int>(outputs),
      module.groups_of_inputs(module.take_if_present("weight_g_idx"), scales, inputs, groups, scheme.groups),
      static_cast<int>(groups), read);
}

}  // namespace outrider::quantized
