#pragma once

#include <type_traits>

#include "device/cpu/kernels/codes.h"

// How the grids at the head of each block are stored: the scales of a panel's outputs, and then any offsets.
namespace outrider::cpu::OUTRIDER_ISA {

OUTRIDER_INLINE int header_bytes(const BlockFormat& format) { return format.grid_bytes() * kPanelWidth; }
OUTRIDER_INLINE int block_bytes(const BlockFormat& format) { return format.block_bytes() * kPanelWidth; }
OUTRIDER_INLINE int row_scale_bytes(const BlockFormat& format) { return format.row_scale_bytes() * kPanelWidth; }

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
  static void put(const GroupGrid& grid, const BlockFormat& format, std::byte* block, int /*group*/, int lane) {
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
  static void put(const GroupGrid& grid, const BlockFormat& format, std::byte* block, int group, int lane) {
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
  static void put(const GroupGrid& grid, const BlockFormat& format, std::byte* block, int /*group*/, int lane) {
    store(block + 4 * lane, grid.scale);
    if (format.has_offsets)
      store(block + kScaleBytes + 2 * lane, to_float16(static_cast<float>((1 << (format.bits - 1)) - grid.zero)));
  }

 private:
  static OUTRIDER_INLINE Floats steps(const std::byte* block, int vector) {
    return HalfGrids::scales(block + kScaleBytes, 0, vector);
  }
};

// A byte for each output: E8M0, or else E4M3, which is multiplied by a float32 at the head of the panel.
template <bool Float8>
struct ByteGrids {
  static constexpr int kGroups = 1;
  static constexpr int kScaleBytes = kPanelWidth;
  static constexpr int kOffsetBytes = 0;

  static OUTRIDER_INLINE Floats scales(const std::byte* block, int /*group*/, int vector) {
    const auto* bytes = reinterpret_cast<const std::int8_t*>(block) + vector * kLanes;
    if constexpr (Float8) return widen_float16(widen_to_halves(bytes) << 7);
    return bits_as<Floats>(bits_as<Words>(widen_to_ints(bytes)) << 23 & 0x7f800000);
  }
  static OUTRIDER_INLINE Floats row_scales(const std::byte* panel, int vector) {
    return load(panel + vector * sizeof(Floats));
  }
  static OUTRIDER_INLINE LaneGrid of_lane(const std::byte* block, int group, int lane, bool /*has_offsets*/) {
    return {scales(block, group, lane / kLanes)[lane % kLanes], 0, 0};
  }
  static void put(const GroupGrid& grid, const BlockFormat& /*format*/, std::byte* block, int /*group*/, int lane) {
    block[lane] = static_cast<std::byte>(Float8 ? grid.scale_factor : bits_as<int>(grid.scale) >> 23);
  }
  // As a float16, an E4M3 code is 2^-8 times its value.
  static void put_row_scale(const GroupGrid& grid, std::byte* panel, int lane) {
    store(panel + 4 * lane, grid.scale * 256);
  }
};

template <typename Grids>
inline constexpr bool kHasRowScales = std::is_same_v<Grids, ByteGrids<true>>;

// Calls visit.operator()<Grids>() for the format's grids. Only the kinds that go with these codes are compiled.
template <typename Code, typename Visit>
OUTRIDER_INLINE void with_grids(const BlockFormat& format, const Visit& visit) {
  using Grid = BlockFormat::Grid;
  constexpr int kBits = Code::kBits;
  if constexpr (Code::kLevelBits == 5) {
    if (format.grid == Grid::kFloat8Factor) return visit.template operator()<ByteGrids<true>>();
    visit.template operator()<ByteGrids<false>>();
  } else if constexpr (Code::kLevelBits == 16) {
    visit.template operator()<SingleGrids>();
  } else {
    if constexpr (kBits >= 4 && kBits <= 6) {
      if (format.grid == Grid::kNested) return visit.template operator()<NestedGrids<kBits == 6 ? 16 : 8>>();
    }
    if constexpr ((kBits == 4 || kBits == 8) && Code::kLevelBits == 0) {
      if (format.grid == Grid::kSingle) return visit.template operator()<SingleGrids>();
    }
    visit.template operator()<HalfGrids>();
  }
}

}  // namespace outrider::cpu::OUTRIDER_ISA
