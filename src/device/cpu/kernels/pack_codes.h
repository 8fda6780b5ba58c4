#pragma once

#include "device/cpu/kernels/grids.h"

// Puts given codes and grids into a panel, and reads back the weights that a panel stands for.
namespace outrider::cpu::OUTRIDER_ISA {

template <typename Code>
void pack_codes(const std::byte* codes, const GroupGrid* grids, int depth, const BlockFormat& format,
                std::byte* panel) {
  using Unit = typename Code::Unit;
  with_grids<Code>(format, [&]<typename Grids>() {
    const int groups = depth / format.group;
    if constexpr (kHasRowScales<Grids>) {
      for (int lane = 0; lane < kPanelWidth; ++lane) Grids::put_row_scale(grids[lane * groups], panel, lane);
    }
    panel += row_scale_bytes(format);
    for (int first = 0; first < groups; first += Grids::kGroups) {
      __builtin_memset(panel, 0, block_bytes(format));
      for (int lane = 0; lane < kPanelWidth; ++lane) {
        for (int group = 0; group < Grids::kGroups; ++group)
          Grids::put(grids[lane * groups + first + group], format, panel, group, lane);
      }
      panel += header_bytes(format);
      for (int done = 0; done < format.block_depth(); done += Unit::kDepth, panel += Unit::kBytes) {
        OUTRIDER_UNROLL
        for (int step = 0; step < Unit::kSteps; ++step) {
          for (int vector = 0; vector < kTileVectors; ++vector, codes += sizeof(Words))
            Unit::pack(load<Words>(codes), step, vector, panel);
        }
      }
    }
  });
}

template <typename Code>
void dequantize_output(const std::byte* panel, int output, int depth, const BlockFormat& format, float* values) {
  using Unit = typename Code::Unit;
  with_grids<Code>(format, [&]<typename Grids>() {
    const std::byte* block = panel + row_scale_bytes(format);
    for (int first = 0; first < depth; first += format.block_depth(), block += block_bytes(format)) {
      for (int group = 0, step = 0; group < Grids::kGroups; ++group) {
        LaneGrid grid = Grids::of_lane(block, group, output, format.has_offsets);
        if constexpr (kHasRowScales<Grids>) grid.scale *= Grids::row_scales(panel, output / kLanes)[output % kLanes];
        for (const int end = step + format.group / kStepDepth; step < end; ++step) {
          const std::byte* unit = block + header_bytes(format) + step / Unit::kSteps * Unit::kBytes;
          const std::uint32_t codes = Unit::unpack(unit, step % Unit::kSteps, output / kLanes)[output % kLanes];
          for (int byte = 0; byte < kStepDepth; ++byte)
            *values++ = (Code::value_of(codes >> (8 * byte) & 0xff, format) + grid.steps) * grid.scale + grid.offset;
        }
      }
    }
  });
}

}  // namespace outrider::cpu::OUTRIDER_ISA
