#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

// Codes in little-endian words of 32 bits, the first in the lowest bits.
namespace outrider::quantized {

struct Packing {
  int bits = 0;
  // Each word holds whole codes, and its top bits are spare. Otherwise the codes lie end to end.
  bool is_padded = false;

  // So many codes end with a word.
  int run() const { return is_padded || 32 % bits == 0 ? 32 / bits : 32; }
  std::int64_t first_bit(std::int64_t index) const {
    return is_padded ? index / run() * 32 + index % run() * bits : index * bits;
  }
  std::int64_t words_for(std::int64_t codes) const { return (first_bit(codes) + 31) / 32; }
};

// End to end.
std::vector<std::byte> pack_codes(std::span<const std::uint8_t> codes, int bits);
void unpack_codes(const std::byte* words, Packing packing, std::int64_t count, std::uint8_t* codes);
// `stride` counts the words from one to the next.
std::uint8_t code_at(const std::byte* words, std::int64_t stride, Packing packing, std::int64_t index);

}  // namespace outrider::quantized
