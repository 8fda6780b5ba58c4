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
Decoder decode_q1_0, decode_q2_0, decode_tq2_0;
Decoder decode_iq4_nl, decode_iq4_xs, decode_mxfp4, decode_nvfp4;

// These keep their indices, and only reorder a block's bits.
Decoder decode_iq1_s, decode_iq1_m, decode_iq2_xxs, decode_iq2_xs, decode_iq2_s, decode_iq3_xxs, decode_iq3_s;
Decoder decode_tq1_0;

inline constexpr CodeLevels kSignLevels{2, 1, {-1, 1}};
inline constexpr CodeLevels kIq4Levels{
    8, 1, {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}};

inline unsigned short_at(const Byte* bytes) { return bytes[0] | bytes[1] << 8; }
inline unsigned word_at(const Byte* bytes) { return short_at(bytes) | short_at(bytes + 2) << 16; }
inline float half_at(const Byte* bytes) { return from_float16(static_cast<std::uint16_t>(short_at(bytes))); }
inline unsigned nibble_at(const Byte* bytes, int index) { return bytes[index / 2] >> (index % 2 * 4) & 15; }

}  // namespace outrider::gguf
