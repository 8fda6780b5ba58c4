#include "checkpoint/quantized/packed_words.h"

#include <cstring>

namespace outrider::quantized {

std::uint8_t code_at(const std::byte* words, std::int64_t stride, Packing packing, std::int64_t index) {
  const auto word = [=](std::int64_t number) {
    std::uint32_t value = 0;
    std::memcpy(&value, words + number * stride * sizeof value, sizeof value);
    return std::uint64_t{value};
  };
  const int bits = packing.bits;
  const std::int64_t bit = packing.first_bit(index);
  const std::uint64_t pair = word(bit / 32) | (bit % 32 + bits > 32 ? word(bit / 32 + 1) << 32 : 0);
  return pair >> (bit % 32) & ((1U << bits) - 1);
}

std::vector<std::byte> pack_codes(std::span<const std::uint8_t> codes, int bits) {
  std::vector<std::byte> words(4 * Packing{bits}.words_for(std::ssize(codes)));
  for (std::size_t bit = 0; const unsigned code : codes) {
    words[bit / 8] |= static_cast<std::byte>(code << bit % 8);
    if (bit % 8 + bits > 8) words[bit / 8 + 1] = static_cast<std::byte>(code >> (8 - bit % 8));
    bit += bits;
  }
  return words;
}

void unpack_codes(const std::byte* __restrict words, Packing packing, std::int64_t count,
                  std::uint8_t* __restrict codes) {
  std::int64_t done = 0;
  if (packing.bits == 8) std::memcpy(codes, words, done = count);
  if (packing.bits == 4) {
    for (std::int64_t pair = 0; pair < count / 2; ++pair) {
      codes[2 * pair] = std::to_integer<std::uint8_t>(words[pair]) & 15;
      codes[2 * pair + 1] = std::to_integer<std::uint8_t>(words[pair]) >> 4;
    }
    done = count / 2 * 2;
  }
  for (; done < count; ++done) codes[done] = code_at(words, 1, packing, done);
}

}  // namespace outrider::quantized
