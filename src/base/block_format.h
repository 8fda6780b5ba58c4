#pragma once

#include <cstdint>

namespace outrider {

// Quantized weights. Each output's inputs are cut into groups, whose codes share a grid of values. The inputs that
// integer codes multiply may be rounded to 8 bits in the same groups.
struct BlockFormat {
  // What a code stands for. The middle is 2^(bits - 1).
  enum class Grid : std::uint8_t {
    kHalf,          // scale * (code - middle) + offset, both float16. A device rounds weights to this one.
    kHalfFromZero,  // scale * code + offset, both float16, in groups of at most 32.
    // Each scale and offset is a byte times a float16 that kNestedDepth inputs share. With 4 or 5 bits, it is
    // scale * code + offset in groups of 32, and with 6, scale * (code - middle) in groups of 16.
    kNested,
    kSingle,  // A float32 scale * (code - zero point), with 4 or 8 bits. Without offsets that is the middle.
    kFloat8,  // A float32 scale * the code as an E4M3 number.
  };
  static constexpr int kNestedDepth = 256;

  int bits = 0;   // 4, 5, 6 or 8.
  int group = 0;  // A multiple of 16, or of 32 for 5 bits. At most 256.
  bool has_offsets = false;
  Grid grid = Grid::kHalf;

  // Always inlined, since code for every instruction set calls them.
  [[gnu::always_inline]] constexpr bool is_centered() const {
    return grid != Grid::kHalfFromZero && !(grid == Grid::kNested && has_offsets);
  }
  // A block is the inputs whose grids are stored together. Its bytes are those of one output.
  [[gnu::always_inline]] constexpr int block_depth() const { return grid == Grid::kNested ? kNestedDepth : group; }
  [[gnu::always_inline]] constexpr int grid_bytes() const {
    if (grid == Grid::kSingle || grid == Grid::kFloat8) return has_offsets ? 6 : 4;
    return (grid == Grid::kNested ? 2 + kNestedDepth / group : 2) * (has_offsets ? 2 : 1);
  }
  [[gnu::always_inline]] constexpr int block_bytes() const { return grid_bytes() + block_depth() * bits / 8; }

  bool operator==(const BlockFormat&) const = default;
};

// One group's grid in any format, which must hold its members exactly. A code stands for
// scale * scale_factor * (code - zero) + offset * offset_factor.
struct GroupGrid {
  float scale = 0;
  float offset = 0;
  std::int16_t zero = 0;
  std::int8_t scale_factor = 1;
  std::int8_t offset_factor = 1;
};

}  // namespace outrider
