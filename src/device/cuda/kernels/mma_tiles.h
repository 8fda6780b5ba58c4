#pragma once

#include <cuda_pipeline.h>

#include "device/cuda/instructions.h"
#include "device/cuda/kernels/weight_codes.h"
#include "device/cuda/kernels/weight_indices.h"

// Each of these copies a unit of weights to a slot of shared memory, and loads a warp's part of it as 16-bit operands
// of `mma.sync`: 8 lanes from the panel's first half, and the 8 that they would gate.
namespace outrider::cuda {

constexpr int kHalfPanel = kPanelLanes / 2;
constexpr int kWarpLanes = 8;  // Of each half.
constexpr int kPanelWarps = kHalfPanel / kWarpLanes;
constexpr int kUnitChunks = kUnitDepth * 2 / kChunkBytes;
// Lines are an odd number of chunks apart, so the eight of a matrix lie in different banks.
constexpr int kFloatLineBytes = (kUnitChunks + 1) * kChunkBytes;

constexpr int code_line_bytes(int bits) { return line_bytes(bits) + kChunkBytes; }

using Operands = unsigned[kSteps][4];

// Of a warp's 16 lines, threads i and i + 16 take line i.
__device__ __forceinline__ int lane_of_line(int first_lane) {
  return first_lane + lane_index() % kWarpLanes + lane_index() / kWarpLanes % 2 * kHalfPanel;
}

// From 16 lines of 16-bit weights.
__device__ __forceinline__ void load_lines(Operands& tiles, const std::byte* lines) {
  lines += lane_index() % kTile * kFloatLineBytes + lane_index() / kTile * kChunkBytes;
#pragma unroll
  for (int step = 0; step < kSteps; ++step) load_matrices(tiles[step], lines + step * kTile * 2);
}

// Each warp copies and reads only its own lines.
class FloatTiles {
 public:
  __device__ __forceinline__ FloatTiles(const WeightLayout& layout, const std::byte* panel, int first_lane)
      : row_bytes_(layout.depth() * 2),
        source_(panel +
                ((first_lane + lane_index() / kUnitChunks) * row_bytes_ + lane_index() % kUnitChunks * kChunkBytes)),
        lines_(warp_index() * kTile * kFloatLineBytes) {}

  __device__ __forceinline__ void fetch(int unit, std::byte* slot) const {
    constexpr int kLinesAtOnce = kWarp / kUnitChunks;
    slot += lines_ + lane_index() / kUnitChunks * kFloatLineBytes + lane_index() % kUnitChunks * kChunkBytes;
#pragma unroll
    for (int line = 0; line < kTile; line += kLinesAtOnce) {
      const int lane = line / kWarpLanes * kHalfPanel + line % kWarpLanes;
      __pipeline_memcpy_async(slot + line * kFloatLineBytes, source_ + (lane * row_bytes_ + unit * kUnitDepth * 2),
                              kChunkBytes);
    }
  }

  __device__ __forceinline__ void load(Operands& tiles, const std::byte* slot) const {
    load_lines(tiles, slot + lines_);
  }

 private:
  int row_bytes_;
  const std::byte* source_;
  int lines_;
};

// A whole panel's warps copy a unit together.
template <int Bits, bool Uneven>
class CodeTiles {
 public:
  __device__ __forceinline__ CodeTiles(const WeightLayout& layout, const std::byte* panel, int first_lane)
      : layout_(layout),
        panel_(panel),
        first_lane_(first_lane),
        grid_size_(layout.grid_size),
        span_(layout.span),
        strip_(first_lane / kTile),
        grids_(kTile * kLineBytes + (first_lane + lane_index() / 4) * grid_size_) {
    // Matrices 0 and 2 are of the panel's first half, and 2 and 3 are the deeper ones.
    const int matrix = lane_index() / kWarpLanes;
    const int strip = strip_ + matrix % 2 * kStrips / 2;
    const int line = (first_lane % kTile + lane_index() % kWarpLanes) * kLineBytes + matrix / 2 * kChunkBytes;
    low_line_ = line + low_field(Bits, strip, 0).plane * kTile * 2;
    high_line_ = line + high_field(Bits, strip, 0).plane * kTile * 2;
  }

  __device__ __forceinline__ void fetch(int unit, std::byte* slot) const {
    constexpr int kLineChunks = line_bytes(Bits) / kChunkBytes;
    constexpr int kCodeChunks = kTile * kLineChunks;
    const std::byte* source = panel_ + layout_.unit_offset(unit);
#pragma unroll
    for (int first = 0; first < kCodeChunks; first += kUnitThreads) {
      const unsigned chunk = first + threadIdx.x % kUnitThreads;
      if (chunk >= kCodeChunks) break;
      __pipeline_memcpy_async(slot + (chunk + chunk / kLineChunks) * kChunkBytes, source + chunk * kChunkBytes,
                              kChunkBytes);
    }
    fetch_tail(layout_, panel_, unit, thread_index() % kUnitThreads, slot + kTile * kLineBytes);
  }

  __device__ __forceinline__ void load(Operands& tiles, const std::byte* slot) const {
    prepare_grids(layout_, slot + kTile * kLineBytes, lane_of_line(first_lane_));
    unsigned low[4];
    unsigned high[4] = {};
    load_matrices(low, slot + low_line_);
    if constexpr (low_bits(Bits) < 4) {
#pragma unroll
      for (int i = 0; i < 4; ++i) low[i] >>= low_field(Bits, strip_ + i % 2 * kStrips / 2, 0).shift;
    }
    if constexpr (Bits > low_bits(Bits)) {
      load_matrices(high, slot + high_line_);
#pragma unroll
      for (int i = 0; i < 4; ++i) high[i] >>= high_field(Bits, strip_ + i % 2 * kStrips / 2, 0).shift;
    }
    GridPair grids[2];
    const std::byte* next_grids = slot + grids_;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      if ((step * kTile & (span_ - 1)) == 0) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const unsigned grid = read_grid(next_grids + half * kHalfPanel * grid_size_, grid_size_);
          grids[half] = pair_grids(grid, grid);
        }
        next_grids += kPanelLanes * grid_size_;
      }
#pragma unroll
      for (int i = 0; i < 4; ++i)
        tiles[step][i] = dequantize_pair<Bits, Uneven>(low[i], high[i], step, grids[i % 2], layout_.levels);
    }
  }

 private:
  static constexpr int kLineBytes = code_line_bytes(Bits);

  const WeightLayout& layout_;
  const std::byte* panel_;
  int first_lane_;
  int grid_size_;
  int span_;
  int strip_;
  // Offsets in a slot.
  int grids_;
  int low_line_;
  int high_line_;
};

// A whole panel's warps copy a unit together. Each expands its lanes into lines of its own, which lie before the slots.
class IndexedTiles {
 public:
  static constexpr int end_of_lines(int warps) { return kFirstLine + warps * kExpandedBytes; }

  __device__ __forceinline__ IndexedTiles(const WeightLayout& layout, const std::byte* panel, int first_lane)
      : layout_(layout), panel_(panel), first_lane_(first_lane) {}

  __device__ __forceinline__ void fetch(int unit, std::byte* slot) const {
    fetch_indices(layout_, panel_, unit, thread_index() % kUnitThreads, slot);
  }

  __device__ __forceinline__ void load(Operands& tiles, const std::byte* slot) const {
    std::byte* lines = shared_memory() + end_of_lines(warp_index());
    expand_lines(layout_, slot, lane_of_line(first_lane_), lines);
    load_lines(tiles, lines);
  }

 private:
  static constexpr int kFirstLine = 2 * kChunkBytes;  // After the block's flags.
  static_assert(kExpandedLineBytes == kFloatLineBytes);

  const WeightLayout& layout_;
  const std::byte* panel_;
  int first_lane_;
};

}  // namespace outrider::cuda
