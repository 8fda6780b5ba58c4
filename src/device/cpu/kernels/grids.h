#pragma once

#include "device/cpu/kernels/codes.h"

// How the grids at the head of each block are stored: the scales of a panel's outputs, and then any offsets.
namespace outrider::cpu::OUTRIDER_ISA {

OUTRIDER_INLINE int header_bytes(BlockFormat format) { return format.grid_bytes() * kPanelWidth; }
OUTRIDER_INLINE int block_bytes(BlockFormat format) { return format.block_bytes() * kPanelWidth; }

// A code stands for (code + steps) * scale + offset.
struct LaneGrid {
  float scale;
  float offset;
  float steps;
};

struct HalfGrids {
  static constexpr int kGroups = 1;  // In a block.
  static constexpr int kScaleBytes = 2 * kPanelWidth;
  static constexpr int kOffsetBytes = 2 * kPanelWidth;

  static OUTRIDER_INLINE Floats scales(const std::byte* block, int /*group*/, int vector) {
    return widen_float16(load<Halves>(block + vector * sizeof(Halves)));
  }
  static OUTRIDER_INLINE Floats offsets(const std::byte* block, int group, int vector) {
    return scales(block + kScaleBytes, group, vector);
  }
  static OUTRIDER_INLINE LaneGrid of_lane(const std::byte* block, int group, int lane, bool has_offsets) {
    return {scales(block, group, lane / kLanes)[lane % kLanes],
            has_offsets ? offsets(block, group, lane / kLanes)[lane % kLanes] : 0, 0};
  }
  static void put(const GroupGrid& grid, BlockFormat format, std::byte* block, int /*group*/, int lane) {
    store(block + 2 * lane, to_float16(grid.scale));
    if (format.has_offsets) store(block + kScaleBytes + 2 * lane, to_float16(grid.offset));
  }
};

// The scales are a float16 for each output and then a byte for each group and output. So are the offsets.
template <int Groups>
struct NestedGrids {
  static constexpr int kGroups = Groups;
  static constexpr int kScaleBytes = (2 + Groups) * kPanelWidth;
  static constexpr int kOffsetBytes = kScaleBytes;

  static OUTRIDER_INLINE Floats scales(const std::byte* block, int group, int vector) {
    const auto* factors = reinterpret_cast<const std::int8_t*>(block) + (2 + group) * kPanelWidth + vector * kLanes;
    return HalfGrids::scales(block, 0, vector) * __builtin_convertvector(widen_to_ints(factors), Floats);
  }
  static OUTRIDER_INLINE Floats offsets(const std::byte* block, int group, int vector) {
    return scales(block + kScaleBytes, group, vector);
  }
  static OUTRIDER_INLINE LaneGrid of_lane(const std::byte* block, int group, int lane, bool has_offsets) {
    return {scales(block, group, lane / kLanes)[lane % kLanes],
            has_offsets ? offsets(block, group, lane / kLanes)[lane % kLanes] : 0, 0};
  }
  static void put(const GroupGrid& grid, BlockFormat format, std::byte* block, int group, int lane) {
    const auto put_one = [&](std::byte* place, float shared, std::int8_t factor) {
      if (group == 0) store(place + 2 * lane, to_float16(shared));
      store(place + (2 + group) * kPanelWidth + lane, factor);
    };
    put_one(block, grid.scale, grid.scale_factor);
    if (format.has_offsets) put_one(block + kScaleBytes, grid.offset, grid.offset_factor);
  }
};

// An offset is kept in steps of the scale, as a float16 that is a whole number.
struct SingleGrids {
  static constexpr int kGroups = 1;
  static constexpr int kScaleBytes = 4 * kPanelWidth;
  static constexpr int kOffsetBytes = 2 * kPanelWidth;

  static OUTRIDER_INLINE Floats scales(const std::byte* block, int /*group*/, int vector) {
    return load(block + vector * sizeof(Floats));
  }
  static OUTRIDER_INLINE Floats offsets(const std::byte* block, int group, int vector) {
    return steps(block, vector) * scales(block, group, vector);
  }
  static OUTRIDER_INLINE LaneGrid of_lane(const std::byte* block, int /*group*/, int lane, bool has_offsets) {
    return {load<float>(block + 4 * lane), 0, has_offsets ? steps(block, lane / kLanes)[lane % kLanes] : 0};
  }
  static void put(const GroupGrid& grid, BlockFormat format, std::byte* block, int /*group*/, int lane) {
    store(block + 4 * lane, grid.scale);
    if (format.has_offsets)
      store(block + kScaleBytes + 2 * lane, to_float16(static_cast<float>((1 << (format.bits - 1)) - grid.zero)));
  }

 private:
  static OUTRIDER_INLINE Floats steps(const std::byte* block, int vector) {
    return HalfGrids::scales(block + kScaleBytes, 0, vector);
  }
};

// Calls visit.operator()<Grids>() for the format's grids. Only the kinds that go with these bits are compiled.
template <int Bits, typename Visit>
OUTRIDER_INLINE void with_grids(BlockFormat format, const Visit& visit) {
  if constexpr (Bits != 8) {
    if (format.grid == BlockFormat::Grid::kNested) return visit.template operator()<NestedGrids<Bits == 6 ? 16 : 8>>();
  }
  if constexpr (Bits == 4 || Bits == 8) {
    if (format.grid == BlockFormat::Grid::kSingle) return visit.template operator()<SingleGrids>();
  }
  visit.template operator()<HalfGrids>();
}

}  // namespace outrider::cpu::OUTRIDER_ISA
