#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>

#include "base/block_format.h"
#include "device/cuda/kernels/launch.h"

// How a weight lies in a GPU's memory.
//
// A panel is 64 outputs (its lanes), in four strips of 16. Its inputs are cut into units of 64, so a unit is 16 tiles:
// four steps of inputs for each strip.
//
// Floats are plain rows, one for each lane, which cuBLASLt can read too.
//
// A panel of codes is a run of units, so a block streams one contiguous range. A unit is stored as 16 lines, one for
// each output of a strip, and a line has 16 values from each of several planes. A plane holds 16-bit words, each with
// bits from the same place in several tiles: four planes have the low four bits of a strip's steps, and the others
// share the remaining bits. Codes of under four bits have one or two low bits instead, and so several strips to a
// plane. A tensor-core load of a plane therefore leaves every code in the register that needs it, whatever the
// fragments' layout. After its lines, a unit has a grid for each span of inputs and each lane: a float16 scale, and any
// offset.
//
// Where a file shares a scale among several units, they make a block, which begins with a head that has that scale for
// each lane. In place of grids, a unit then has each lane's factors end to end, and kernels derive the grids.
//
// Indices into a codebook have no lines. A unit has a plane of all lanes for each of its words, and a head has one for
// each of its halves.
namespace outrider::cuda {

inline constexpr int kPanelLanes = 64;
inline constexpr int kUnitDepth = 64;
inline constexpr int kStrips = kPanelLanes / kTile;
inline constexpr int kSteps = kUnitDepth / kTile;

// Where some bits of a code lie.
struct BitField {
  int plane;
  int shift;
};

constexpr int low_bits(int bits) { return bits < 2 ? bits : bits < 4 ? 2 : 4; }
constexpr BitField low_field(int bits, int strip, int step) {
  const int position = (strip * kSteps + step) * low_bits(bits);
  return {position / 16, position % 16};
}
constexpr BitField high_field(int bits, int strip, int step) {
  const int position = (strip * kSteps + step) * (bits - low_bits(bits));
  return {low_bits(bits) + position / 16, position % 16};
}

// An E4M3 code in each half becomes a float16 of 2^-8 times its value.
constexpr unsigned widen_float8_pair(unsigned codes) { return (codes + (codes & 0x00800080)) << 7; }

constexpr int line_bytes(int bits) { return kStrips * kUnitDepth * bits / 8; }

// The float16 that each code stands for, split into bytes, as a permutation picks them.
struct LevelBytes {
  unsigned low[4] = {};
  unsigned high[4] = {};

  auto operator<=>(const LevelBytes&) const = default;
};

// What a head and the factors hold.
enum class Scaling : std::uint8_t {
  kWhole,        // There are none.
  kShared,       // A float16 scale, and no factors.
  kSigned,       // A float16 scale, and signed integers.
  kWithOffsets,  // A float16 scale and offset. A factor's low half is the scale's, and its high half the offset's.
  kFloat8,       // A float32 scale, and E4M3 numbers.
  kPowerOfTwo,   // No head, and E8M0 numbers.
};

// The arguments of a launch have no room for more, hence the bytes.
struct WeightLayout {
  Element operand = Element::kFloat32;  // What it is multiplied as, which is float16 for codes.
  int bits = 0;                         // Of a stored value: 1 to 6, or 8, for codes. Zero for indices.
  int span = kUnitDepth;                // Inputs that share a grid within a unit: 16, 32 or 64.
  int is_float8 = 0;                    // Whether the codes are E4M3 numbers. The scales are then times 2^8.
  int inputs = 0;                       // With the padding among them, if they have an order.
  int outputs = 0;
  int gated = 0;  // Whether a panel's first half gates its second.
  int panels = 0;
  int units = 0;                // In a panel.
  int segment_units = 0;        // Units are summed in segments of this many, whose sums are then added in order.
  std::uint8_t grid_size = 0;   // In bytes: 2, or 4 with an offset. Zero for floats.
  std::uint8_t has_levels = 0;  // Codes of under four bits always have, which saves kernels.
  Codebook codebook = Codebook::kNone;
  Scaling scaling = Scaling::kWhole;
  std::uint8_t factor_bits = 0;  // For each grid.
  std::uint8_t head_size = 0;    // A lane's bytes in a head,
  std::uint8_t rest_size = 0;    // and in a unit after its lines.
  std::uint8_t block_shift = 0;  // A block has two to this power of units.
  LevelBytes levels;

  auto operator<=>(const WeightLayout&) const = default;

  constexpr bool is_quantized() const { return grid_size != 0; }
  constexpr bool is_indexed() const { return codebook != Codebook::kNone; }
  constexpr bool derives_grids() const { return scaling != Scaling::kWhole; }
  constexpr int depth() const { return units * kUnitDepth; }
  constexpr int row_bytes() const { return depth() * size_of(operand); }  // Of operands.
  constexpr int lanes() const { return panels * kPanelLanes; }
  constexpr int segments() const { return divide_up(units, segment_units); }
  constexpr int outputs_per_panel() const { return gated != 0 ? kPanelLanes / 2 : kPanelLanes; }

  constexpr int spans() const { return span == kTile ? kSteps : span == kUnitDepth ? 1 : 2; }  // In a unit.
  constexpr int head_bytes() const { return kPanelLanes * head_size; }
  constexpr int rest_bytes() const { return kPanelLanes * rest_size; }
  constexpr int unit_bytes() const { return kTile * line_bytes(bits) + rest_bytes(); }
  constexpr std::size_t panel_bytes() const {
    const std::size_t blocks = ((units - 1) >> block_shift) + 1;
    return static_cast<std::size_t>(units) * unit_bytes() + blocks * head_bytes();
  }
  // In shared memory, a unit's lines are followed by its tail: room for derived grids, its block's head, and its rest.
  constexpr int derived_bytes() const { return derives_grids() ? spans() * kPanelLanes * grid_size : 0; }
  constexpr int tail_bytes() const { return derived_bytes() + head_bytes() + rest_bytes(); }

  // These are offsets in a panel.
  constexpr int head_offset(int unit) const { return unit_offset(unit >> block_shift << block_shift) - head_bytes(); }
  constexpr int unit_offset(int unit) const { return unit * unit_bytes() + ((unit >> block_shift) + 1) * head_bytes(); }
  constexpr int rest_offset(int unit) const { return unit_offset(unit) + kTile * line_bytes(bits); }
  constexpr int float_offset(int lane, int input) const { return (lane * depth() + input) * (bits / 8); }
  constexpr int word_offset(int lane, int input, int plane) const {
    return line_offset(lane, input) + (plane * kTile + input % kTile) * 2;
  }
  constexpr int grid_offset(int lane, int input) const {
    return rest_offset(input / kUnitDepth) + (input % kUnitDepth / span * kPanelLanes + lane) * grid_size;
  }
  constexpr int line_offset(int lane, int input) const {
    return unit_offset(input / kUnitDepth) + lane % kTile * line_bytes(bits);
  }
};

}  // namespace outrider::cuda
