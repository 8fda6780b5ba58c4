#pragma once

#include "device/cpu/kernels/elementwise.h"
#include "device/cpu/kernels/formats.h"
#include "device/cpu/kernels/kernels.h"

// A panel is multiplied in blocks of the summed dimension. Every row tile passes over a block while it is in cache,
// and together they prefetch the next one, so memory and arithmetic overlap at any number of rows. A tile resumes from
// its stored sums, which makes the size of a block invisible in the result.
namespace outrider::cpu::OUTRIDER_ISA {

// Few rows are bound by memory and do best with blocks that fit the L1 cache. Many rows are bound by arithmetic, and
// longer blocks, read from L2, spare them the storing and reloading of sums.
inline constexpr int kStreamingTiles = 3;
inline constexpr int kStreamingBlockBytes = 8 << 10;
inline constexpr int kComputeBlockBytes = 256 << 10;

template <typename Format>
struct BlockPass {
  const typename Format::Input* input;
  std::ptrdiff_t input_stride;
  const typename Format::Stored* weights;
  int steps;
  float* sums;
  bool resume;
  const std::byte* prefetch;
  std::ptrdiff_t prefetch_stride;
};

template <typename Format, int Height, int PrefetchesPerStep>
__attribute__((noinline)) void multiply_block(const BlockPass<Format>& pass) {
  Tile<Format, Height, kTileVectors> tile;
  float* const sums = pass.sums;
  if (pass.resume) {
    tile.for_each([=](Floats& sum, int row, int vector) { sum = load(sums + row * kPanelWidth + vector * kLanes); });
  } else {
    tile.clear();
  }
  const auto* input = pass.input;
  const auto* weights = pass.weights;
  const std::byte* prefetch = pass.prefetch;
  const std::ptrdiff_t input_stride = pass.input_stride;
  const std::ptrdiff_t prefetch_stride = pass.prefetch_stride;
  int steps = pass.steps;
  do {
    OUTRIDER_UNROLL
    for (int i = 0; i < PrefetchesPerStep; ++i, prefetch += prefetch_stride) __builtin_prefetch(prefetch, 0, 2);
    tile.step(input, input_stride, [=](int vector) { return weights + vector * kLanes * Format::kGroup; });
    input += Format::kGroup;
    weights += kPanelWidth * Format::kGroup;
  } while (--steps > 0);
  tile.for_each([=](Floats& sum, int row, int vector) { store(sums + row * kPanelWidth + vector * kLanes, sum); });
}

// The epilogue, applied while the sums are still in the L1 cache.
__attribute__((noinline)) inline void finish_rows(const PanelProduct& product, int first, int count) {
  for (int row = first; row < first + count; ++row) {
    const float* sums = product.sums + std::ptrdiff_t{row} * kPanelWidth;
    float* output = product.output + row * product.output_stride;
    const auto biased = [&](int column) {
      return product.bias != nullptr ? load(sums + column) + load(product.bias + column) : load(sums + column);
    };
    for (int column = 0; column < product.output_width; column += kLanes) {
      const int left = product.output_width - column;
      Floats value = activated(biased(column), product.activation);
      if (product.gated) value *= biased(column + kPanelWidth / 2);
      if (product.accumulate) value += load_up_to(output + column, left);
      store_up_to(output + column, left, value);
    }
  }
}

OUTRIDER_INLINE void prefetch_output(const PanelProduct& product, int first, int count) {
  for (int row = first; row < first + count; ++row) {
    for (int column = 0; column < product.output_width; column += kCacheLine / sizeof(float)) {
      __builtin_prefetch(product.output + row * product.output_stride + column, 1, 2);
    }
  }
}

template <typename Format>
void multiply(const PanelProduct& product) {
  using Input = typename Format::Input;
  using Stored = typename Format::Stored;
  constexpr int kStepBytes = kPanelWidth * Format::kGroup * sizeof(Stored);
  constexpr int kLinesPerStep = (kStepBytes + kCacheLine - 1) / kCacheLine;

  const int tiles = (product.rows + kTileRows - 1) / kTileRows;
  const bool streaming = tiles <= kStreamingTiles;
  const int block_steps = (streaming ? kStreamingBlockBytes : kComputeBlockBytes) / kStepBytes;
  const int panel_steps = product.depth / Format::kGroup;
  const std::ptrdiff_t input_stride = product.input_stride / static_cast<std::ptrdiff_t>(sizeof(Input));
  const int tile_share = (kStepBytes + tiles - 1) / tiles;

  for (int step = 0; step < panel_steps; step += block_steps) {
    const int steps = smaller(block_steps, panel_steps - step);
    const bool last = step + steps == panel_steps;
    const std::byte* block = product.panel + std::ptrdiff_t{step} * kStepBytes;
    // Panels lie end to end, so past this one's end is where the thread most likely goes next.
    const std::byte* ahead = block + std::ptrdiff_t{smaller(block_steps, panel_steps)} * kStepBytes;
    for_each_row_tile(product.rows, [&]<int Height>(int first, int index) {
      BlockPass<Format> pass{
          reinterpret_cast<const Input*>(product.input) + first * input_stride + step * Format::kGroup,
          input_stride,
          reinterpret_cast<const Stored*>(block),
          steps,
          product.sums + std::ptrdiff_t{first} * kPanelWidth,
          step > 0,
          ahead + std::ptrdiff_t{index} * tile_share * steps,
          tile_share};
      if (last) prefetch_output(product, first, Height);
      if (streaming) {
        pass.prefetch_stride = (tile_share + kLinesPerStep - 1) / kLinesPerStep;
        multiply_block<Format, Height, kLinesPerStep>(pass);
      } else {
        multiply_block<Format, Height, 1>(pass);
      }
      if (last) finish_rows(product, first, Height);
    });
  }
}

}  // namespace outrider::cpu::OUTRIDER_ISA
