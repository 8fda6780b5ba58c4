#pragma once

#include <cuda_pipeline.h>

#include "device/cuda/kernels/operands.h"
#include "device/cuda/kernels/swizzled_tile.h"
#include "device/cuda/warpgroup.h"

namespace outrider::cuda {

// Feeds E4M3 codes to the `mma` kernel as they are. A unit's products are summed from zero, and then added in float32
// with the unit's scale, so the few bits that FP8 tensor cores keep of a sum cost little.
//
// The block is a whole panel's warps, and so a warpgroup. In shared memory, each line of codes has a chunk of padding,
// and the inputs are a swizzled tile, which `wgmma` reads where there is one.
class Float8Tiles {
 public:
  static constexpr int room_for_inputs(int rows) { return rows * SwizzledTile::kRowBytes + SwizzledTile::kAlignment; }

  template <typename Byte>
  static __device__ __forceinline__ Byte* inputs_in(Byte* room) {
    return room + -shared_address(room) % SwizzledTile::kAlignment;
  }

  struct Unit {
    unsigned codes[2][4];  // Of the even steps, and of the odd ones.
    float scales[2];       // For each half of the panel.
  };

  __device__ __forceinline__ Float8Tiles(const WeightLayout& /*layout*/, const std::byte* panel, int first_lane)
      : source_(panel + thread_index() * kChunkBytes), scale_(first_lane + lane_index() / 4) {
    // Matrices 0 and 2 are of the panel's first half, and 2 and 3 are the deeper ones.
    const int matrix = lane_index() / 8;
    const int strip = first_lane / kTile + matrix % 2 * kStrips / 2;
    const int line = (first_lane % kTile + lane_index() % 8) * kLineBytes + matrix / 2 * kChunkBytes;
    low_line_ = line + low_field(8, strip, 0).plane * kTile * 2;
    high_line_ = line + high_field(8, strip, 0).plane * kTile * 2;
  }

  __device__ __forceinline__ void fetch(int unit, std::byte* slot) const {
    constexpr int kLineChunks = line_bytes(8) / kChunkBytes;
    constexpr int kLinesAtOnce = kStrips * kWarp / kLineChunks;
    constexpr int kCodeBytes = kTile * line_bytes(8);
    const std::byte* source = source_ + unit * (kCodeBytes + kScaleBytes);
    const int offset = thread_index() * kChunkBytes;
#pragma unroll
    for (int line = 0; line < kTile; line += kLinesAtOnce) {
      __pipeline_memcpy_async(slot + line * kLineBytes + offset + thread_index() / kLineChunks * kChunkBytes,
                              source + line * line_bytes(8), kChunkBytes);
    }
    if (offset < kScaleBytes)
      __pipeline_memcpy_async(slot + kTile * kLineBytes + offset, source + kCodeBytes, kChunkBytes);
  }

  __device__ __forceinline__ void load(Unit& unit, const std::byte* slot) const {
    constexpr unsigned kLow = 0x0f0f0f0f;
    constexpr float kUnscale = 0x1p-8F / kFloat8Share;  // A stored scale is 2^8 times the true one.
    unsigned low[4];
    unsigned high[4];
    load_matrices(low, slot + low_line_);
    load_matrices(high, slot + high_line_);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      unit.codes[0][i] = (low[i] & kLow) | (high[i] << low_bits(8) & ~kLow);
      unit.codes[1][i] = (low[i] >> low_bits(8) & kLow) | (high[i] & ~kLow);
    }
    const auto* scales = reinterpret_cast<const __half*>(slot + kTile * kLineBytes) + scale_;
    unit.scales[0] = __half2float(scales[0]) * kUnscale;
    unit.scales[1] = __half2float(scales[kPanelLanes / 2]) * kUnscale;
  }

  // The sums are those of each panel's tiles of 8 rows. Tiles past `rows` may be left out.
  template <int Panels, int Tiles>
  static __device__ __forceinline__ void add(float (&sums)[Tiles][4], const Unit (&units)[Panels],
                                             const std::byte* inputs, int rows) {
    if (has_wgmma()) {
      add_by_warpgroup<Tiles / Panels>(sums, units, shared_address(inputs));
    } else {
      add_by_warp<Tiles / Panels>(sums, units, inputs, rows);
    }
  }

 private:
  static_assert(SwizzledTile::kRowBytes == kUnitDepth);

  static __device__ __forceinline__ void add_scaled(float (&sums)[4], const float (&own)[4], const Unit& unit) {
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] = fmaf(own[i], unit.scales[i / 2], sums[i]);
  }

  template <int RowTiles, int Panels>
  static __device__ __forceinline__ void add_by_warpgroup(float (*sums)[4], const Unit (&units)[Panels],
                                                          unsigned inputs) {
#pragma unroll
    for (int panel = 0; panel < Panels; ++panel) {
      float own[RowTiles][4];
      wgmma_float8(own, units[panel].codes, SwizzledTile::descriptor(inputs, 0), SwizzledTile::descriptor(inputs, 1));
#pragma unroll
      for (int tile = 0; tile < RowTiles; ++tile) add_scaled(sums[panel * RowTiles + tile], own[tile], units[panel]);
    }
  }

  template <int RowTiles, int Panels>
  static __device__ __forceinline__ void add_by_warp(float (*sums)[4], const Unit (&units)[Panels],
                                                     const std::byte* inputs, int rows) {
    inputs += SwizzledTile::offset(lane_index() % 8, lane_index() / 8);
#pragma unroll
    for (int tile = 0; tile < RowTiles; ++tile) {
      if (Panels > 1 && tile > 0 && tile % 2 == 0 && tile * 8 >= rows) break;
      unsigned words[4];
      load_matrices(words, inputs + SwizzledTile::offset(tile * 8, 0));
#pragma unroll
      for (int panel = 0; panel < Panels; ++panel) {
        float own[4] = {};
        mma_float8(own, units[panel].codes[0], words[0], words[1]);
        mma_float8(own, units[panel].codes[1], words[2], words[3]);
        add_scaled(sums[panel * RowTiles + tile], own, units[panel]);
      }
    }
  }

  static constexpr int kLineBytes = line_bytes(8) + kChunkBytes;
  static constexpr int kScaleBytes = kPanelLanes * 2;

  const std::byte* source_;
  int scale_;
  // Offsets in a slot.
  int low_line_;
  int high_line_;
};

}  // namespace outrider::cuda
