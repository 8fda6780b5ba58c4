#pragma once

namespace outrider {

// Quantized weights. Each output's inputs are cut into groups, and a weight is its group's
// scale * (code - 2^(bits - 1)) + offset. The inputs that they multiply are rounded to 8 bits in the same groups.
struct BlockFormat {
  int bits = 0;   // 4, 5, 6 or 8.
  int group = 0;  // A multiple of 16, or of 32 for 5 bits. At most 256.
  bool has_offsets = false;

  bool operator==(const BlockFormat&) const = default;
};

}  // namespace outrider
