#pragma once

#include <cuda_pipeline.h>

#include "device/cuda/kernels/primitives.h"
#include "device/cuda/kernels/weight_layout.h"

// Finds the grids of codes, which are stored whole or are derived from a head and factors.
namespace outrider::cuda {

// The threads that copy a unit together.
inline constexpr int kUnitThreads = kStrips * kWarp;

__device__ __forceinline__ unsigned read_grid(const std::byte* grid, int grid_size) {
  return grid_size == 4 ? *reinterpret_cast<const unsigned*>(grid) : *reinterpret_cast<const unsigned short*>(grid);
}

__device__ __forceinline__ float half_value(unsigned bits) { return __half2float(__ushort_as_half(bits)); }
__device__ __forceinline__ unsigned half_bits(float value) { return __half_as_ushort(narrow<__half>(value)); }

// Number `index` of a lane's grids in a unit, with the bits that it would be stored as.
__device__ __forceinline__ unsigned derive_grid(const WeightLayout& layout, const std::byte* head,
                                                const std::byte* factors, int lane, int index) {
  if (layout.scaling == Scaling::kShared) return read_grid(head + 2 * lane, 2);
  const unsigned bits = layout.factor_bits;
  const unsigned first = (lane * layout.spans() + index) * bits;
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(factors);
  const unsigned factor = (bytes[first / 8] | bytes[(first + bits - 1) / 8] << 8) >> first % 8 & ((1U << bits) - 1);
  if (layout.scaling == Scaling::kWithOffsets) {
    const unsigned shared = read_grid(head + 4 * lane, 4);
    const float scale = half_value(shared) * static_cast<float>(factor & ((1U << bits / 2) - 1));
    const float offset = half_value(shared >> 16) * static_cast<float>(factor >> bits / 2);
    return half_bits(scale) | half_bits(static_cast<float>(1 << (layout.bits - 1)) * scale + offset) << 16;
  }
  if (layout.scaling == Scaling::kSigned) {
    const int value = static_cast<int>(factor << (32 - bits)) >> (32 - bits);
    return half_bits(half_value(read_grid(head + 2 * lane, 2)) * static_cast<float>(value));
  }
  if (layout.scaling == Scaling::kFloat8)
    return half_bits(reinterpret_cast<const float*>(head)[lane] * (half_value(widen_float8_pair(factor)) * 256));
  // Files with larger scales are refused, but the noise that kernels are compared on must give finite sums too.
  return half_bits(fminf(__uint_as_float(factor << 23), 0x1p13F));
}

// From global memory.
__device__ __forceinline__ unsigned grid_of(const WeightLayout& layout, const std::byte* panel, int lane, int input) {
  if (!layout.derives_grids()) return read_grid(panel + layout.grid_offset(lane, input), layout.grid_size);
  const int unit = input / kUnitDepth;
  return derive_grid(layout, panel + layout.head_offset(unit), panel + layout.rest_offset(unit), lane,
                     input % kUnitDepth / layout.span);
}

// Starts to copy all that follows a unit's lines in shared memory. `thread` counts among at least kUnitThreads.
__device__ __forceinline__ void fetch_tail(const WeightLayout& layout, const std::byte* panel, int unit, int thread,
                                           std::byte* tail) {
  const int offset = thread * kChunkBytes;
  tail += layout.derived_bytes() + offset;
  if (offset < layout.head_bytes())
    __pipeline_memcpy_async(tail, panel + layout.head_offset(unit) + offset, kChunkBytes);
  if (offset < layout.rest_bytes())
    __pipeline_memcpy_async(tail + layout.head_bytes(), panel + layout.rest_offset(unit) + offset, kChunkBytes);
}

// Makes a tail begin with the grids of a warp's 16 lanes. The whole warp must call it, with threads i and i + 16 naming
// the same lane. The rest of a unit is only read, and warps that have the same lanes write the same bits.
__device__ __forceinline__ void prepare_grids(const WeightLayout& layout, const std::byte* tail, int lane) {
  if (!layout.derives_grids()) return;
  const std::byte* head = tail + layout.derived_bytes();
  auto* grids = const_cast<std::byte*>(tail);
#pragma unroll 1
  for (int index = lane_index() / kTile; index < layout.spans(); index += kWarp / kTile) {
    const unsigned grid = derive_grid(layout, head, head + layout.head_bytes(), lane, index);
    if (layout.grid_size == 4) {
      reinterpret_cast<unsigned*>(grids)[index * kPanelLanes + lane] = grid;
    } else {
      reinterpret_cast<unsigned short*>(grids)[index * kPanelLanes + lane] = grid;
    }
  }
  __syncwarp();
}

}  // namespace outrider::cuda
