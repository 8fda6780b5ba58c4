#pragma once

#include <cstdint>

namespace outrider {

// A table for codes that are not evenly spaced: a code stands for values[code] * unit.
struct CodeLevels {
  int bits = 0;    // Of a signed integer that holds every value. Zero is no table.
  float unit = 1;  // A power of two.
  std::int16_t values[16] = {};

  [[gnu::always_inline]] constexpr float of(int code) const { return static_cast<float>(values[code]) * unit; }
  bool operator==(const CodeLevels&) const = default;
};

// The four-bit floats of MXFP4 and NVFP4.
inline constexpr CodeLevels kE2M1{5, 0.5F, {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}};

// Tables of runs of codes, which the types of GGUF with these names index. codebook.h has their layouts.
enum class Codebook : std::uint8_t { kNone, kTq1, kIq1S, kIq1M, kIq2Xxs, kIq2Xs, kIq2S, kIq3Xxs, kIq3S };

// One group's grid in any format, which must hold its members exactly. A code stands for
// scale * scale_factor * (code - zero) + offset * offset_factor, or with a table for scale * scale_factor * level.
struct GroupGrid {
  float scale = 0;
  float offset = 0;
  std::int16_t zero = 0;
  std::int8_t scale_factor = 1;
  std::int8_t offset_factor = 1;
};

// Quantized weights. Each output's inputs are cut into groups, whose codes share a grid of values. The inputs that
// integer codes multiply may be rounded to 8 bits in the same groups, or in superblocks.
//
// Two even bits go with kHalf without offsets, or kNested with them, and three with kNested without. Tables take no
// offsets, and go with these:
//
//   Bits of a code   Of a level   Grids
//   1                2            kHalf
//   4                5            kPowerOfTwo and kFloat8Factor, in groups of at most 32
//   4                7            kNested, with a codebook
//   4                8            kHalf and kNested
//   4                16           kSingle
struct BlockFormat {
  // What a code stands for. The middle is 2^(bits - 1).
  enum class Grid : std::uint8_t {
    kHalf,          // scale * (code - middle) + offset, both float16. A device rounds weights to this one.
    kHalfFromZero,  // scale * code + offset, both float16, in groups of at most 32.
    // Each scale and offset is an integer factor times a float16 that kNestedDepth inputs share. With offsets, it is
    // scale * code + offset, and factors have at most six unsigned bits. Without, it is scale * (code - middle).
    // Groups are of 32 for 4 or 5 bits, and else of 16.
    kNested,
    kSingle,        // A float32 scale * (code - zero point), with 4 or 8 bits. Without offsets that is the middle.
    kFloat8,        // A float32 scale * the code as an E4M3 number.
    kPowerOfTwo,    // The scale is E8M0: a float32's exponent.
    kFloat8Factor,  // The scale is a float32 that the whole row shares. Its factor is the code of a positive E4M3.
  };
  static constexpr int kNestedDepth = 256;

  int bits = 0;   // 1 to 6, or 8.
  int group = 0;  // A multiple of 16, or of 32 for 1 or 5 bits. At most 256.
  bool has_offsets = false;
  Grid grid = Grid::kHalf;
  CodeLevels levels;
  // With a codebook, a block is one group of so many bytes, which have its scale, its factors and its indices.
  Codebook codebook = Codebook::kNone;
  std::uint8_t indexed_bytes = 0;

  // Always inlined, since code for every instruction set calls them.
  [[gnu::always_inline]] constexpr bool is_centered() const {
    return grid != Grid::kHalfFromZero && !(grid == Grid::kNested && has_offsets);
  }
  [[gnu::always_inline]] constexpr bool is_indexed() const { return codebook != Codebook::kNone; }
  // With so few bits, factors are narrower than bytes too: four unsigned bits with offsets, and else six signed ones.
  [[gnu::always_inline]] constexpr bool is_superblock() const {
    return grid == Grid::kNested && (bits < 4 || is_indexed());
  }
  // A block is the inputs whose grids are stored together. Its bytes are those of one output.
  [[gnu::always_inline]] constexpr int block_depth() const { return grid == Grid::kNested ? kNestedDepth : group; }
  [[gnu::always_inline]] constexpr int grid_bytes() const {
    if (grid == Grid::kSingle || grid == Grid::kFloat8) return has_offsets ? 6 : 4;
    if (grid == Grid::kPowerOfTwo || grid == Grid::kFloat8Factor) return 1;
    const int factor_bits = !is_superblock() ? 8 : has_offsets ? 4 : 6;
    return (grid == Grid::kNested ? 2 + kNestedDepth / group * factor_bits / 8 : 2) * (has_offsets ? 2 : 1);
  }
  [[gnu::always_inline]] constexpr int block_bytes() const {
    return is_indexed() ? indexed_bytes : grid_bytes() + block_depth() * bits / 8;
  }
  // What an output has before its blocks.
  [[gnu::always_inline]] constexpr int row_scale_bytes() const { return grid == Grid::kFloat8Factor ? 4 : 0; }
  [[gnu::always_inline]] constexpr int row_bytes(int depth) const {
    return row_scale_bytes() + depth / block_depth() * block_bytes();
  }

  // A group's scale times its factor.
  [[gnu::always_inline]] constexpr float scale_of(const GroupGrid& own) const {
    if (grid != Grid::kFloat8Factor) return own.scale * static_cast<float>(own.scale_factor);
    const int exponent = own.scale_factor >> 3;
    const int mantissa = own.scale_factor & 7;
    return own.scale * (static_cast<float>(exponent > 0 ? (8 + mantissa) << exponent : 2 * mantissa) * 0x1p-10F);
  }

  bool operator==(const BlockFormat&) const = default;
};

inline constexpr BlockFormat kMxfp4{4, 32, false, BlockFormat::Grid::kPowerOfTwo, kE2M1};
inline constexpr BlockFormat kNvfp4{4, 16, false, BlockFormat::Grid::kFloat8Factor, kE2M1};

}  // namespace outrider
