#include "checkpoint/gguf/decoders.h"

#include <bit>
#include <cstddef>

#include "base/error.h"

namespace outrider::gguf {
namespace {

// `Count` bytes give as many codes from their low halves, and then from their high ones.
template <int Count>
void split_nibbles(const Byte* __restrict bytes, Byte* __restrict codes) {
  for (int i = 0; i < Count; ++i) {
    codes[i] = bytes[i] & 15;
    codes[Count + i] = bytes[i] >> 4;
  }
}

// Q4_0, Q4_1, Q5_0 and Q5_1: a scale, any minimum, any fifth bits, and the nibbles.
template <int Bits, bool HasMinimum>
void decode_narrow(const Byte* block, Byte* codes, GroupGrid* grids) {
  *grids = {half_at(block), HasMinimum ? half_at(block + 2) : 0, HasMinimum ? 0 : 1 << (Bits - 1)};
  block += HasMinimum ? 4 : 2;
  split_nibbles<16>(block + (Bits == 5 ? 4 : 0), codes);
  if constexpr (Bits == 5) {
    for (int i = 0; i < 32; ++i) codes[i] |= (block[i / 8] >> (i % 8) & 1) << 4;
  }
}

// Q4_K and Q5_K: two shared scales, twelve bytes of six-bit factors, any fifth bits, and the nibbles.
template <int Bits>
void decode_nested(const Byte* __restrict block, Byte* __restrict codes, GroupGrid* grids) {
  const float scale = half_at(block);
  const float minimum = half_at(block + 2);
  const Byte* factors = block + 4;
  for (int i = 0; i < 4; ++i) {
    const auto grid = [=](int of_scale, int of_minimum) {
      return GroupGrid{scale, -minimum, 0, static_cast<std::int8_t>(of_scale), static_cast<std::int8_t>(of_minimum)};
    };
    grids[i] = grid(factors[i] & 63, factors[i + 4] & 63);
    grids[i + 4] = grid((factors[i + 8] & 15) | factors[i] >> 6 << 4, factors[i + 8] >> 4 | factors[i + 4] >> 6 << 4);
  }
  const Byte* fifth_bits = block + 16;
  const Byte* nibbles = fifth_bits + (Bits == 5 ? 32 : 0);
  for (std::ptrdiff_t pair = 0; pair < 4; ++pair) split_nibbles<32>(nibbles + 32 * pair, codes + 64 * pair);
  for (int group = 0; Bits == 5 && group < 8; ++group) {
    for (int i = 0; i < 32; ++i) codes[32 * group + i] |= (fifth_bits[i] >> group & 1) << 4;
  }
}

// 64 bytes give 256 codes: each half gives 32 from its lowest two bits, 32 from the next two, and so on.
void split_pairs(const Byte* __restrict bytes, Byte* __restrict codes) {
  for (int run = 0; run < 8; ++run) {
    for (int i = 0; i < 32; ++i) codes[32 * run + i] = bytes[run / 4 * 32 + i] >> (run % 4 * 2) & 3;
  }
}

}  // namespace

void decode_q4_0(const Byte* block, Byte* codes, GroupGrid* grids) { decode_narrow<4, false>(block, codes, grids); }
void decode_q4_1(const Byte* block, Byte* codes, GroupGrid* grids) { decode_narrow<4, true>(block, codes, grids); }
void decode_q5_0(const Byte* block, Byte* codes, GroupGrid* grids) { decode_narrow<5, false>(block, codes, grids); }
void decode_q5_1(const Byte* block, Byte* codes, GroupGrid* grids) { decode_narrow<5, true>(block, codes, grids); }

void decode_q8_0(const Byte* __restrict block, Byte* __restrict codes, GroupGrid* grids) {
  *grids = {.scale = half_at(block), .zero = 128};
  for (int i = 0; i < 32; ++i) codes[i] = block[2 + i] ^ 0x80;
}

// Two factors in a byte for each group, the codes, and the two shared scales.
void decode_q2_k(const Byte* block, Byte* codes, GroupGrid* grids) {
  split_pairs(block + 16, codes);
  const float scale = half_at(block + 80);
  const float minimum = half_at(block + 82);
  for (int i = 0; i < 16; ++i)
    grids[i] = {scale, -minimum, 0, static_cast<std::int8_t>(block[i] & 15), static_cast<std::int8_t>(block[i] >> 4)};
}

// The third bits, the low two, the factors' nibbles and their top two bits, and the shared scale.
void decode_q3_k(const Byte* __restrict block, Byte* __restrict codes, GroupGrid* grids) {
  split_pairs(block + 32, codes);
  for (int run = 0; run < 8; ++run) {
    for (int i = 0; i < 32; ++i) codes[32 * run + i] |= (block[i] >> run & 1) << 2;
  }
  const float scale = half_at(block + 108);
  for (int i = 0; i < 16; ++i) {
    const int factor = (block[96 + i % 8] >> (i / 8 * 4) & 15) | (block[104 + i % 4] >> (i / 4 * 2) & 3) << 4;
    grids[i] = {scale, 0, 4, static_cast<std::int8_t>(factor - 32)};
  }
}

void decode_q4_k(const Byte* block, Byte* codes, GroupGrid* grids) { decode_nested<4>(block, codes, grids); }
void decode_q5_k(const Byte* block, Byte* codes, GroupGrid* grids) { decode_nested<5>(block, codes, grids); }

// The nibbles, the top two bits, a signed factor for each group, and the shared scale.
void decode_q6_k(const Byte* __restrict block, Byte* __restrict codes, GroupGrid* grids) {
  for (std::ptrdiff_t half = 0; half < 2; ++half, codes += 128) {
    split_nibbles<64>(block + 64 * half, codes);
    for (int run = 0; run < 4; ++run) {
      for (int i = 0; i < 32; ++i) codes[32 * run + i] |= (block[128 + 32 * half + i] >> (2 * run) & 3) << 4;
    }
  }
  const float scale = half_at(block + 208);
  for (int group = 0; group < 16; ++group) grids[group] = {scale, 0, 32, static_cast<std::int8_t>(block[192 + group])};
}

// A scale, and a bit for each weight, which is set if it is positive.
void decode_q1_0(const Byte* __restrict block, Byte* __restrict codes, GroupGrid* grids) {
  *grids = {.scale = half_at(block)};
  for (int i = 0; i < 128; ++i) codes[i] = block[2 + i / 8] >> (i % 8) & 1;
}

// Its zero is the code 1, so codes and scale are both negated to put that in the middle.
void decode_tq2_0(const Byte* block, Byte* codes, GroupGrid* grids) {
  *grids = {.scale = -half_at(block + 64), .zero = 2};
  split_pairs(block, codes);
  for (int i = 0; i < 256; ++i) codes[i] ^= 3;
}

// Likewise.
void decode_q2_0(const Byte* __restrict block, Byte* __restrict codes, GroupGrid* grids) {
  *grids = {.scale = -half_at(block), .zero = 2};
  for (int i = 0; i < 64; ++i) codes[i] = (block[2 + i / 4] >> (i % 4 * 2) & 3) ^ 3;
}

void decode_iq4_nl(const Byte* block, Byte* codes, GroupGrid* grids) {
  *grids = {.scale = half_at(block)};
  split_nibbles<16>(block + 2, codes);
}

// The shared scale, the factors' top two bits and their nibbles, and the codes.
void decode_iq4_xs(const Byte* block, Byte* codes, GroupGrid* grids) {
  const float scale = half_at(block);
  for (int i = 0; i < 8; ++i, codes += 32) {
    const auto factor = static_cast<int>(nibble_at(block + 4, i) | (short_at(block + 2) >> (2 * i) & 3) << 4);
    grids[i] = {.scale = scale, .scale_factor = static_cast<std::int8_t>(factor - 32)};
    split_nibbles<16>(&block[8 + 16 * i], codes);
  }
}

void decode_mxfp4(const Byte* block, Byte* codes, GroupGrid* grids) {
  // As in other files of MXFP4, float16 must hold a scale and all its multiples.
  if (const int exponent = block[0] - 127; exponent > 13)
    fail("a tensor of MXFP4 has a scale of 2^{}, which no model can have; fetch the file again", exponent);
  *grids = {.scale = std::bit_cast<float>(block[0] << 23)};
  split_nibbles<16>(block + 1, codes);
}

// Four E4M3 scales, of which NaN stands for zero, and the codes. The matrix's own scale is a tensor apart.
void decode_nvfp4(const Byte* block, Byte* codes, GroupGrid* grids) {
  for (int i = 0; i < 4; ++i, codes += 16) {
    grids[i] = {.scale = 1, .scale_factor = static_cast<std::int8_t>(block[i] == 127 ? 0 : block[i] & 127)};
    split_nibbles<8>(&block[4 + 8 * i], codes);
  }
}

}  // namespace outrider::gguf
