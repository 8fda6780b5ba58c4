#pragma once

#include "device/cpu/kernels/kernels.h"
#include "device/cpu/kernels/tile.h"

// Panels are multiplied in blocks of the summed dimension. Every row tile passes over a block while it is in cache, and
// together they prefetch the next one, so memory and arithmetic overlap at any number of rows. A tile resumes from its
// stored sums, which makes the size of a block invisible in the result.
namespace outrider::cpu::OUTRIDER_ISA {

// Several streams take turns in short blocks, and are prefetched one turn ahead. Zen 3 reads four a fifth faster than
// one. AVX-512's wide panels go alone, which on Zen 5 is a third faster than four.
inline constexpr int kTurnBytes = 1 << 10;
inline constexpr int kLoneLeadBytes = 8 << 10;
// Some more rows do best with blocks that fit the L1 cache. Many rows are bound by arithmetic. Their blocks fit the L2
// cache and span several panels, so that inputs come from further away only once for all.
inline constexpr int kStreamingTiles = 4;
inline constexpr int kStreamingBlockBytes = larger(kLanes, 8) << 10;
inline constexpr int kComputeBlockBytes = kLanes * (16 << 10);

// One row tile's pass over one block.
struct BlockPass {
  const std::byte* input;
  std::ptrdiff_t input_stride;
  const std::byte* panel;
  const std::byte* weights;
  int steps;
  const BlockFormat& blocks;
  float* sums;
  bool resume;
  const std::byte* ahead;  // This tile's share of the next block.
  int pace;                // The bytes to prefetch for each cache line read.
};

// Spreads a pass's prefetches evenly over it, since a burst would stall the arithmetic.
template <bool Streaming>
class Prefetcher {
 public:
  OUTRIDER_INLINE explicit Prefetcher(const BlockPass& pass) : next_(pass.ahead), pace_(pass.pace) {}

  template <int Bytes>
  OUTRIDER_INLINE void advance() {
    // With many tiles, each one's share of these bytes is at most a line.
    constexpr int kPiece =
        Streaming || Bytes < kCacheLine ? smaller(Bytes, kCacheLine) : smaller(Bytes, kStreamingTiles * kCacheLine);
    OUTRIDER_UNROLL
    for (int done = 0; done < Bytes; done += kPiece) {
      __builtin_prefetch(next_, 0, Streaming && kLanes == 16 ? 3 : 2);  // To the L1 cache, or the L2.
      next_ += (pace_ * smaller(kPiece, Bytes - done) + kCacheLine - 1) / kCacheLine;
    }
  }

 private:
  const std::byte* next_;
  std::size_t pace_;
};

struct StepSize {
  int depth;
  int weight_bytes;
  int input_bytes;
  int head_bytes = 0;  // What a panel has before its steps.
};

// Each panel is a stream, which the thread's next task most likely continues.
template <typename Kernel, int Height>
OUTRIDER_INLINE void stream_panels(const PanelProduct& product, StepSize step_size) {
  const std::ptrdiff_t step_bytes = step_size.weight_bytes;
  const int panel_steps = product.depth / step_size.depth;
  const std::ptrdiff_t stride = product.panel_stride * (step_size.head_bytes + panel_steps * step_bytes);
  const bool is_alone = product.panels == 1;
  const int turn_steps = is_alone ? panel_steps : (kTurnBytes + step_size.weight_bytes - 1) / step_size.weight_bytes;
  const int lead = is_alone ? kLoneLeadBytes : kTurnBytes;
  for (int step = 0; step < panel_steps; step += turn_steps) {
    for (std::ptrdiff_t panel = 0; panel < product.panels; ++panel) {
      const std::byte* head = product.weights + panel * stride;
      const std::byte* block = head + step_size.head_bytes + step * step_bytes;
      Kernel::template pass<Height, true>({product.input + std::ptrdiff_t{step} * step_size.input_bytes,
                                           product.input_stride, head, block, smaller(turn_steps, panel_steps - step),
                                           product.blocks, product.sums + panel * Height * kPanelWidth,
                                           step > 0 || product.add_to_sums, block + lead, kCacheLine});
    }
  }
}

// `Kernel::pass<Height, Streaming>` multiplies whole steps.
template <typename Kernel>
OUTRIDER_INLINE void walk_panels(const PanelProduct& product, StepSize step_size) {
  static_assert(Kernel::kRows >= kStreamedRows);
  if (product.rows <= kStreamedRows) {
    return with_constant<kStreamedRows>(product.rows,
                                        [&]<int Height>() { stream_panels<Kernel, Height>(product, step_size); });
  }
  const int tiles = (product.rows + Kernel::kRows - 1) / Kernel::kRows;
  const bool streaming = tiles <= kStreamingTiles;
  const int together = streaming ? 1 : product.panels;
  const std::ptrdiff_t step_bytes = step_size.weight_bytes;
  const int panel_steps = product.depth / step_size.depth;
  const std::ptrdiff_t panel_bytes = step_size.head_bytes + panel_steps * step_bytes;
  const int block_steps =
      larger((streaming ? kStreamingBlockBytes : kComputeBlockBytes / together) / step_size.weight_bytes, 1);
  const int share = (step_size.weight_bytes + tiles - 1) / tiles;
  const int pace = (kCacheLine + tiles - 1) / tiles;

  for (int first_panel = 0; first_panel < product.panels; first_panel += together) {
    for (int step = 0; step < panel_steps; step += block_steps) {
      const int steps = smaller(block_steps, panel_steps - step);
      // Panels lie end to end, so past the last one's end is where the thread most likely goes next.
      const bool last = step + steps == panel_steps;
      const std::ptrdiff_t lead =
          streaming || !last ? block_steps * step_bytes : together * panel_bytes - step * step_bytes;
      for_each_row_tile<Kernel::kRows>(product.rows, [&]<int Height>(int row, int index) {
        for (std::ptrdiff_t panel = first_panel; panel < first_panel + together; ++panel) {
          const std::byte* head = product.weights + panel * panel_bytes;
          const std::byte* block = head + step_size.head_bytes + step * step_bytes;
          const BlockPass pass{
              product.input + row * product.input_stride + std::ptrdiff_t{step} * step_size.input_bytes,
              product.input_stride,
              head,
              block,
              steps,
              product.blocks,
              product.sums + (panel * product.rows + row) * kPanelWidth,
              step > 0 || product.add_to_sums,
              block + lead + std::ptrdiff_t{index} * share * steps,
              pace};
          if (Height == Kernel::kRows && !streaming) {
            Kernel::template pass<Kernel::kRows, false>(pass);
          } else {
            Kernel::template pass<Height, true>(pass);
          }
        }
      });
    }
  }
}

inline int read_at_peak(const std::byte* memory, std::size_t bytes) {
  constexpr int kStreams = smaller(kOutputsPerTask / kPanelWidth, 4);
  Ints seen{};
  for (std::size_t offset = 0; offset < bytes / kStreams; offset += kCacheLine) {
    OUTRIDER_UNROLL
    for (int stream = 0; stream < kStreams; ++stream) {
      const std::byte* line = memory + stream * (bytes / kStreams) + offset;
      __builtin_prefetch(line + (kStreams == 1 ? kLoneLeadBytes : kTurnBytes), 0, 2);
      seen |= load<Ints>(line);
    }
  }
  return seen[0];
}

}  // namespace outrider::cpu::OUTRIDER_ISA
