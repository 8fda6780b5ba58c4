#pragma once

#include <cstddef>
#include <cstdint>

// Codes that lie end to end in little-endian words of 32 bits, the first in the lowest bits.
namespace outrider::quantized {

inline std::int64_t words_for(std::int64_t codes, int bits) { return (codes * bits + 31) / 32; }

void unpack_codes(const std::byte* words, int bits, std::int64_t count, std::uint8_t* codes);
// `stride` counts the words from one to the next.
std::uint8_t code_at(const std::byte* words, std::int64_t stride, int bits, std::int64_t index);

}  // namespace outrider::quantized
