// GPTQ and AWQ, whose tensors have the outputs along their rows.
#include <cstring>

#include "checkpoint/quantized/module.h"
#include "checkpoint/quantized/packed_words.h"

namespace outrider::quantized {
namespace {

// The nibble of a word that holds each of eight outputs.
constexpr int kAwqNibbles[] = {0, 4, 1, 5, 2, 6, 3, 7};

std::vector<std::byte> read_columns(const Columns& columns, const HostTensor& matrix, std::int64_t first,
                                    std::int64_t count) {
  std::vector<std::byte> bytes(count * matrix.shape[0] * size_of(matrix.dtype));
  columns->read(matrix, first, count, bytes.data());
  return bytes;
}

void read_scales(const Columns& columns, const HostTensor& scales, int first, int count, GroupGrid* grids) {
  std::vector<float> values(count * scales.shape[0]);
  convert(read_columns(columns, scales, first, count).data(), scales.dtype, reinterpret_cast<std::byte*>(values.data()),
          DType::kFloat32, values.size());
  for (const float value : values) *grids++ = {.scale = value};
}

// Calls visit(output * rows + row, code) for some outputs of a matrix that packs each row's codes along the outputs.
// `added` is first added to each word.
template <typename Visit>
void for_each_code(const Columns& columns, const HostTensor& words, int bits, bool is_awq, int first, int count,
                   const Visit& visit, std::uint32_t added = 0) {
  const Packing packing{bits};
  const int start = first / packing.run() * packing.run();
  const std::int64_t first_word = packing.words_for(start);
  const std::int64_t rows = words.shape[0];
  std::vector<std::byte> band = read_columns(columns, words, first_word, packing.words_for(first + count) - first_word);
  for (std::size_t at = 0; added != 0 && at < band.size(); at += sizeof added) {
    std::uint32_t word = 0;
    std::memcpy(&word, &band[at], sizeof word);
    word += added;
    std::memcpy(&band[at], &word, sizeof word);
  }
  for (int output = 0; output < count; ++output) {
    const int index = first + output - start;
    const int place = is_awq ? index / 8 * 8 + kAwqNibbles[index % 8] : index;
    if (bits == 4) {
      const std::byte* bytes = &band[place / 8 * rows * 4 + place % 8 / 2];
      for (std::int64_t row = 0; row < rows; ++row)
        visit(output * rows + row, std::to_integer<int>(bytes[4 * row]) >> (place % 2 * 4) & 15);
    } else {
      for (std::int64_t row = 0; row < rows; ++row)
        visit(output * rows + row, code_at(&band[4 * row], rows, packing, place));
    }
  }
}

}  // namespace

CodedMatrix read_gptq(Module& module, const QuantizationScheme& scheme, const Columns& columns) {
  const HostTensor words = module.take_words("qweight");
  const HostTensor zeros = module.take_words("qzeros");
  const HostTensor scales = module.take_scales("scales");
  const std::optional<HostTensor> index = module.take_if_present("g_idx");
  const std::int64_t groups = scales.shape[0];
  const std::int64_t outputs = words.shape[1];
  // The config may give some modules other bits.
  const Packing usual{scheme.bits.back()};
  const int bits =
      usual.words_for(outputs) == zeros.shape[1] ? usual.bits : static_cast<int>(zeros.shape[1] * 32 / outputs);
  if (bits != 2 && bits != 3 && bits != 4 && bits != 8) module.refuse(zeros, "is not of 2, 3, 4 or 8 bits");
  const std::int64_t inputs = index && index->elements() > 0 ? index->elements() : words.shape[0] * 32 / bits;
  const Packing packing{bits};
  module.require_shape(words, {packing.words_for(inputs), outputs});
  module.require_shape(zeros, {groups, packing.words_for(outputs)});
  module.require_shape(scales, {groups, outputs});

  const auto read = [=](int first, int count, std::uint8_t* codes, GroupGrid* grids) {
    const std::vector<std::byte> band = read_columns(columns, words, first, count);
    for (std::int64_t row = 0; row < count; ++row)
      unpack_codes(&band[row * words.shape[0] * 4], packing, inputs, codes + row * inputs);
    read_scales(columns, scales, first, count, grids);
    if (scheme.ignores_zeros) {
      for (GroupGrid& grid : std::span(grids, count * groups)) grid.zero = static_cast<std::int16_t>(1 << (bits - 1));
      return;
    }
    using enum QuantizationScheme::ZeroBias;
    // Codes of three bits cross words, so every writer takes them one by one.
    const bool by_word = scheme.zero_bias == kByWord && bits != 3;
    const int by_code = scheme.zero_bias == kNone || by_word ? 0 : 1;
    const auto set_zero = [&](std::int64_t at, int zero) {
      grids[at].zero = static_cast<std::int16_t>((zero + by_code) % (1 << bits));
    };
    for_each_code(columns, zeros, bits, false, first, count, set_zero, by_word ? ~0U / ((1U << bits) - 1) : 0);
  };
  return arrange_codes(integer_format(bits, scales.dtype, !scheme.ignores_zeros), static_cast<int>(outputs),
                       module.groups_of_inputs(index, scales, inputs, groups, scheme.groups), static_cast<int>(groups),
                       read);
}

CodedMatrix read_awq(Module& module, const QuantizationScheme& scheme, const Columns& columns) {
  const HostTensor words = module.take_words("qweight");
  const HostTensor zeros = module.take_words("qzeros");
  const HostTensor scales = module.take_scales("scales");
  const std::int64_t groups = scales.shape[0];
  const std::int64_t outputs = words.shape[1] * 8;
  module.require_shape(zeros, {groups, words.shape[1]});
  module.require_shape(scales, {groups, outputs});

  const auto read = [=](int first, int count, std::uint8_t* codes, GroupGrid* grids) {
    for_each_code(columns, words, 4, true, first, count,
                  [=](std::int64_t at, int code) { codes[at] = static_cast<std::uint8_t>(code); });
    read_scales(columns, scales, first, count, grids);
    for_each_code(columns, zeros, 4, true, first, count,
                  [=](std::int64_t at, int zero) { grids[at].zero = static_cast<std::int16_t>(zero); });
  };
  return arrange_codes(integer_format(4, scales.dtype, true), static_cast<int>(outputs),
                       module.groups_of_inputs({}, scales, words.shape[0], groups, scheme.groups),
                       static_cast<int>(groups), read);
}

}  // namespace outrider::quantized
