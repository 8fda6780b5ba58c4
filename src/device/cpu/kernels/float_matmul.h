#pragma once

#include "device/cpu/kernels/formats.h"
#include "device/cpu/kernels/panel_walk.h"
#include "device/cpu/kernels/row_pairs.h"

// A floating-point panel is laid out as [depth / kGroup][output][kGroup].
namespace outrider::cpu::OUTRIDER_ISA {

template <typename Format, int Vectors>
struct FloatKernel {
  using Input = typename Format::Input;
  using Stored = typename Format::Stored;
  static constexpr int kRows = kTileRows;
  static constexpr int kStepValues = Vectors * kLanes * Format::kGroup;

  template <int Height, bool Streaming>
  __attribute__((noinline)) static void pass(const BlockPass& pass) {
    Tile<Floats, Height, Vectors> tile;
    float* const sums = pass.sums;
    if (pass.resume) {
      tile.for_each([=](Floats& sum, int row, int vector)
                        OUTRIDER_INLINE_LAMBDA { sum = load(sums + row * kPanelWidth + vector * kLanes); });
    } else {
      tile.clear();
    }
    const auto* input = reinterpret_cast<const Input*>(pass.input);
    const auto* weights = reinterpret_cast<const Stored*>(pass.weights);
    const std::ptrdiff_t stride = pass.input_stride / static_cast<std::ptrdiff_t>(sizeof(Input));
    Prefetcher<Streaming> prefetcher(pass);
    add_steps(tile, pass.steps, input, stride, weights, prefetcher);
    tile.for_each([=](Floats& sum, int row, int vector)
                      OUTRIDER_INLINE_LAMBDA { store(sums + row * kPanelWidth + vector * kLanes, sum); });
  }

 private:
  template <int Height, typename Prefetch>
  static OUTRIDER_INLINE void add_steps(Tile<Floats, Height, Vectors>& tile, int steps, const Input* input,
                                        std::ptrdiff_t stride, const Stored* weights, Prefetch& prefetcher) {
#if defined(OUTRIDER_NEON_BF16)
    if constexpr (Height > 1 && Format::kGroup == 2) {
      RowPairs<Floats, Height, Vectors> pairs(tile);
      for (; steps > 1; steps -= 2, input += 2 * Format::kGroup, weights += 2 * kStepValues) {
        prefetcher.template advance<2 * kStepValues * sizeof(Stored)>();
        pairs.add_two_steps(input, stride, [=](int step, int vector) OUTRIDER_INLINE_LAMBDA {
          return Format::unpack(weights + step * kStepValues + vector * kLanes * Format::kGroup, 0);
        });
      }
      pairs.copy_to(tile);
      if (steps == 0) return;
    }
#endif
    do {
      prefetcher.template advance<kStepValues * sizeof(Stored)>();
      add_step<Format>(tile, input, stride,
                       [=](int vector) OUTRIDER_INLINE_LAMBDA { return weights + vector * kLanes * Format::kGroup; });
      input += Format::kGroup;
      weights += kStepValues;
    } while (--steps > 0);
  }
};

template <typename Format, int Vectors>
void multiply(const PanelProduct& product) {
  using Kernel = FloatKernel<Format, Vectors>;
  walk_panels<Kernel>(product, {Format::kGroup, Kernel::kStepValues * sizeof(typename Format::Stored),
                                Format::kGroup * sizeof(typename Format::Input)});
}

template <typename Format>
double run_at_peak(int rounds) {
  return spin_tile<Format, Floats, typename Format::Operand, kTileRows>(rounds) * 2 * kLanes * Format::kGroup /
         Format::kParts;
}

}  // namespace outrider::cpu::OUTRIDER_ISA
