#pragma once

#include "device/cpu/kernels/amx/instructions.h"

// How the kernels share out the tile registers: four for sums, two for inputs and two for weights.
namespace outrider::cpu::OUTRIDER_ISA {

inline constexpr int kAmxRows = 16;
inline constexpr int kAmxRowBytes = 64;
inline constexpr int kSumTiles = 4;
inline constexpr int kInputTile = 4;
inline constexpr int kWeightTile = 6;
// From one group of a panel's inputs to the next.
inline constexpr int kWeightStride = kPanelWidth * 4;

template <int Count, typename Visit>
OUTRIDER_INLINE void for_each_constant(const Visit& visit) {
  if constexpr (Count > 1) for_each_constant<Count - 1>(visit);
  visit.template operator()<Count - 1>();
}

// Up to 16 rows have their sums side by side, and up to 32 in a square. A product takes `step_bytes` of each row.
//
// Loading a configuration is slow, so a thread keeps its own until the shape changes. The CPU is asked for it, since
// another library may have used the thread. What the tiles hold afterwards is unspecified.
inline void configure_tiles(int rows, int step_bytes) {
  TileConfig wanted;
  const auto shape = [&](int tile, int height, int row_bytes) {
    wanted.rows[tile] = static_cast<std::uint8_t>(height);
    wanted.row_bytes[tile] = static_cast<std::uint16_t>(row_bytes);
  };
  const int heights[2] = {smaller(rows, kAmxRows), rows > kAmxRows ? rows - kAmxRows : rows};
  OUTRIDER_UNROLL
  for (int i = 0; i < 2; ++i) {
    shape(2 * i, heights[i], kAmxRowBytes);
    shape(2 * i + 1, heights[i], kAmxRowBytes);
    shape(kInputTile + i, heights[i], step_bytes);
    shape(kWeightTile + i, step_bytes / 4, kAmxRowBytes);
  }
  TileConfig current;
  sttilecfg(&current);
  if (any_lane(load<Ints>(&current) ^ load<Ints>(&wanted))) ldtilecfg(&wanted);
}

// Returns the address past them.
OUTRIDER_INLINE const std::byte* prefetch_lines(const std::byte* first, int count, std::ptrdiff_t stride = kCacheLine) {
  for (; count > 0; --count, first += stride) __builtin_prefetch(first, 0, 2);
  return first;
}

// Multiplies in tiles alone, with about as many instructions as `rounds`, and returns the number of operations.
template <int ValueBytes>
double run_tiles_at_peak(int rounds) {
  configure_tiles(2 * kAmxRows, kAmxRowBytes);
  for_each_constant<kWeightTile + 2>([]<int Tile>() OUTRIDER_INLINE_LAMBDA { tilezero<Tile>(); });
  int products = 0;
  for (; products < rounds; products += kSumTiles) {
    for_each_constant<kSumTiles>([]<int Sums>() OUTRIDER_INLINE_LAMBDA {
      if constexpr (ValueBytes == 1) {
        tdpbssd<Sums, kInputTile + Sums / 2, kWeightTile + Sums % 2>();
      } else {
        tdpbf16ps<Sums, kInputTile + Sums / 2, kWeightTile + Sums % 2>();
      }
    });
  }
  return 2.0 * products * kAmxRows * kLanes * kAmxRowBytes / ValueBytes;
}

}  // namespace outrider::cpu::OUTRIDER_ISA
