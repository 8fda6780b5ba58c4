#include <bit>

#include "checkpoint/gguf/codebooks.h"
#include "checkpoint/gguf/decoders.h"

// A block has 32 runs of eight weights, and begins with its scale unless it is IQ1_M.
namespace outrider::gguf {
namespace {

constexpr int kRuns = 32;
constexpr int kRunLength = 8;

// Of a run of IQ1 or IQ2.
Byte* expand_eight(unsigned entry, unsigned signs, Byte* codes) {
  for (int i = 0; i < kRunLength; ++i) *codes++ = (entry >> (2 * i) & 3) | (signs >> i & 1) << 2;
  return codes;
}

// Of a run of IQ3, which is two entries.
Byte* expand_fours(unsigned first, unsigned second, unsigned signs, Byte* codes) {
  for (int i = 0; i < kRunLength; ++i) *codes++ = ((first | second << 16) >> (4 * i) & 7) | (signs >> i & 1) << 3;
  return codes;
}

// Seven signs, and an eighth that makes the negative ones even in number.
unsigned with_parity(unsigned bits) { return (bits & 127) | (std::popcount(bits & 127) & 1) << 7; }

// A stored factor counts the odd numbers.
GroupGrid odd_grid(float scale, unsigned factor, int sign = 1) {
  return {.scale = scale, .scale_factor = static_cast<std::int8_t>(sign * static_cast<int>(2 * factor + 1))};
}

}  // namespace

// For each four runs, 16 bits have their indices' top bits, a factor, and whether an eighth is added to all or taken
// away. Negating the weights and the factor turns the one into the other.
void decode_iq1_s(const Byte* block, Byte* codes, GroupGrid* grids) {
  const float scale = half_at(block);
  for (int run = 0; run < kRuns; ++run) {
    const unsigned shared = short_at(&block[34 + run / 4 * 2]);
    const unsigned entry = kIq1Codebook[block[2 + run] | (shared >> (run % 4 * 3) & 7) << 8];
    const bool is_negated = shared >> 15 != 0;
    codes = expand_eight(is_negated ? 0xaaaa - entry : entry, 0, codes);
    grids[run / 2] = odd_grid(scale, shared >> 12 & 7, is_negated ? -1 : 1);
  }
}

// A run has a nibble with its index's top bits and its eighth's sign. The scale lies in the nibbles above the factors.
void decode_iq1_m(const Byte* block, Byte* codes, GroupGrid* grids) {
  for (int run = 0; run < kRuns; ++run) {
    const int extra = nibble_at(block + 32, run);
    codes = expand_eight(kIq1Codebook[block[run] | (extra & 7) << 8], extra < 8 ? 0 : 255, codes);
  }
  unsigned bits = 0;
  for (int i = 0; i < 4; ++i) bits |= nibble_at(block + 48, 4 * i + 3) << (4 * i);
  const float scale = from_float16(static_cast<std::uint16_t>(bits));
  for (int i = 0; i < 16; ++i) grids[i] = odd_grid(scale, short_at(&block[48 + i / 4 * 2]) >> (i % 4 * 3) & 7);
}

// Four runs have their indices, and then a word with their signs and a factor.
void decode_iq2_xxs(const Byte* block, Byte* codes, GroupGrid* grids) {
  const float scale = half_at(block);
  for (int run = 0; run < kRuns; ++run) {
    const Byte* four = &block[2 + run / 4 * 8];
    const unsigned shared = word_at(four + 4);
    codes = expand_eight(kIq2XxsCodebook[four[run % 4]], with_parity(shared >> (run % 4 * 7)), codes);
    grids[run / 2] = odd_grid(scale, shared >> 28);
  }
}

// A run's index and signs share 16 bits. The factors come last.
void decode_iq2_xs(const Byte* block, Byte* codes, GroupGrid* grids) {
  const float scale = half_at(block);
  for (int run = 0; run < kRuns; ++run) {
    const unsigned own = short_at(&block[2 + 2 * run]);
    codes = expand_eight(kIq2XsCodebook[own & 511], with_parity(own >> 9), codes);
    grids[run / 2] = odd_grid(scale, nibble_at(block + 66, run / 2));
  }
}

// The indices' low bytes, the signs, the indices' top two bits, and the factors.
void decode_iq2_s(const Byte* block, Byte* codes, GroupGrid* grids) {
  const float scale = half_at(block);
  for (int run = 0; run < kRuns; ++run) {
    const int index = block[2 + run] | (block[66 + run / 4] >> (run % 4 * 2) & 3) << 8;
    codes = expand_eight(kIq2SCodebook[index], block[34 + run], codes);
    grids[run / 2] = odd_grid(scale, nibble_at(block + 74, run / 2));
  }
}

// The indices, and then for each four runs a word with their signs and a factor.
void decode_iq3_xxs(const Byte* block, Byte* codes, GroupGrid* grids) {
  const float scale = half_at(block);
  for (int run = 0; run < kRuns; ++run) {
    const unsigned shared = word_at(&block[66 + run / 4 * 4]);
    codes = expand_fours(kIq3XxsCodebook[block[2 + 2 * run]], kIq3XxsCodebook[block[3 + 2 * run]],
                         with_parity(shared >> (run % 4 * 7)), codes);
    grids[run / 4] = odd_grid(scale, shared >> 28);
  }
}

// The indices' low bytes, their top bits, the signs, and the factors.
void decode_iq3_s(const Byte* block, Byte* codes, GroupGrid* grids) {
  const float scale = half_at(block);
  const auto entry = [=](int i) { return kIq3SCodebook[block[2 + i] | (block[66 + i / 8] >> (i % 8) & 1) << 8]; };
  for (int run = 0; run < kRuns; ++run) {
    codes = expand_fours(entry(2 * run), entry(2 * run + 1), block[74 + run], codes);
    grids[run / 4] = odd_grid(scale, nibble_at(block + 106, run / 4));
  }
}

}  // namespace outrider::gguf
