#pragma once

#include "device/cpu/kernels/formats.h"
#include "device/cpu/kernels/grids.h"
#include "device/cpu/kernels/panel_walk.h"

// E4M3 weights lie on no even grid, so they are widened and multiplied as floats. A block is one group: its scales,
// and then its codes as [input][output].
namespace outrider::cpu::OUTRIDER_ISA {

struct Float8Kernel {
  using Format = Float8<3>;
  static constexpr int kRows = kTileRows;
  static constexpr float kWidened = 256;  // What Format leaves out of a value.

  template <int Height, bool Streaming>
  __attribute__((noinline)) static void pass(const BlockPass& pass) {
    float* const sums = pass.sums;
    if (!pass.resume) {
      for (int i = 0; i < Height * kPanelWidth; i += kLanes) store(sums + i, opaque(Floats{}));
    }
    const auto* input = reinterpret_cast<const float*>(pass.input);
    const std::byte* weights = pass.weights;
    const std::ptrdiff_t stride = pass.input_stride / static_cast<std::ptrdiff_t>(sizeof(float));
    Prefetcher<Streaming> prefetcher(pass);
    for (int groups = pass.steps; groups > 0; --groups) {
      const std::byte* const block = weights;
      prefetcher.template advance<SingleGrids::kScaleBytes>();
      weights += SingleGrids::kScaleBytes;
      Tile<Floats, Height, kTileVectors> tile;
      tile.clear();
      for (int steps = pass.blocks.group / kStepDepth; steps > 0; --steps) {
        prefetcher.template advance<kStepDepth * kPanelWidth>();
        OUTRIDER_UNROLL
        for (int i = 0; i < kStepDepth; ++i, ++input, weights += kPanelWidth) {
          add_step<Format>(tile, input, stride,
                           [=](int vector) OUTRIDER_INLINE_LAMBDA { return codes(weights, vector); });
        }
      }
      tile.for_each([=](Floats& sum, int row, int vector) OUTRIDER_INLINE_LAMBDA {
        float* total = sums + row * kPanelWidth + vector * kLanes;
        store(total, multiply_add(sum, SingleGrids::scales(block, 0, vector) * kWidened, load(total)));
      });
    }
  }

  static std::ptrdiff_t input_bytes(int depth, const BlockFormat& /*format*/) {
    return depth * std::ptrdiff_t{sizeof(float)};
  }

  static void to_input(const float* values, int count, const BlockFormat& /*format*/, std::byte* input) {
    __builtin_memcpy(input, values, count * sizeof(float));
  }

  static void multiply(const PanelProduct& product) {
    const int group = product.blocks.group;
    walk_panels<Float8Kernel>(product, {group, block_bytes(product.blocks), group * static_cast<int>(sizeof(float))});
  }

  static void pack(const std::byte* steps, const GroupGrid* grids, int depth, const BlockFormat& format,
                   std::byte* panel) {
    const int groups = depth / format.group;
    for (int group = 0; group < groups; ++group) {
      for (int lane = 0; lane < kPanelWidth; ++lane)
        SingleGrids::put(grids[lane * groups + group], format, panel, 0, lane);
      panel += SingleGrids::kScaleBytes;
      for (int input = 0; input < format.group; ++input) {
        for (int vector = 0; vector < kTileVectors; ++vector, panel += kLanes) {
          const auto four = load<Words>(steps + vector * sizeof(Words));
          store(panel, narrow_to_bytes(bits_as<Ints>(four << (24 - 8 * (input % kStepDepth))) >> 24));
        }
        if (input % kStepDepth == kStepDepth - 1) steps += kStepDepth * kPanelWidth;
      }
    }
  }

  static void dequantize(const std::byte* panel, int output, int depth, const BlockFormat& format, float* values) {
    for (int first = 0; first < depth; first += format.group) {
      const float scale = SingleGrids::of_lane(panel, 0, output, false).scale;
      panel += SingleGrids::kScaleBytes;
      for (int input = 0; input < format.group; ++input, panel += kPanelWidth)
        *values++ = Format::unpack(codes(panel, output / kLanes), 0)[output % kLanes] * kWidened * scale;
    }
  }

 private:
  static OUTRIDER_INLINE const std::int8_t* codes(const std::byte* step, int vector) {
    return reinterpret_cast<const std::int8_t*>(step) + vector * kLanes;
  }
};

}  // namespace outrider::cpu::OUTRIDER_ISA
