#pragma once

#include <cstdint>

#include "base/block_format.h"
#include "base/dtype.h"

// Each turns a block of one of GGUF's types into codes and grids.
namespace outrider::gguf {

using Byte = std::uint8_t;
using Decoder = void(const Byte* block, Byte* codes, GroupGrid* grids);

Decoder decode_q4_0, decode_q4_1, decode_q5_0, decode_q5_1, decode_q8_0;
Decoder decode_q2_k, decode_q3_k, decode_q4_k, decode_q5_k, decode_q6_k;
Decoder decode_q1_0, decode_q2_0, decode_tq1_0, decode_tq2_0;
Decoder decode_iq4_nl, decode_iq4_xs, decode_mxfp4, decode_nvfp4;

// A codebook's entries are expanded to a code for each weight, whose top bit is its sign.
Decoder decode_iq1_s, decode_iq1_m, decode_iq2_xxs, decode_iq2_xs, decode_iq2_s, decode_iq3_xxs, decode_iq3_s;

inline constexpr CodeLevels kIq1SLevels{7, 0.125F, {-7, 1, 9}};
inline constexpr CodeLevels kIq1MLevels{7, 0.125F, {-7, 1, 9, 0, -9, -1, 7}};
inline constexpr CodeLevels kIq2Levels{7, 0.125F, {8, 25, 43, 0, -8, -25, -43}};
inline constexpr CodeLevels kIq3XxsLevels{
    8, 0.25F, {4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62}};
inline constexpr CodeLevels kIq3SLevels{8, 1, {1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15}};
inline constexpr CodeLevels kIq4Levels{
    8, 1, {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}};

inline unsigned short_at(const Byte* bytes) { return bytes[0] | bytes[1] << 8; }
inline unsigned word_at(const Byte* bytes) { return short_at(bytes) | short_at(bytes + 2) << 16; }
inline float half_at(const Byte* bytes) { return from_float16(static_cast<std::uint16_t>(short_at(bytes))); }
inline int nibble_at(const Byte* bytes, int index) { return bytes[index / 2] >> (index % 2 * 4) & 15; }

}  // namespace outrider::gguf
