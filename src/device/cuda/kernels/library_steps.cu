#include "device/cuda/kernels/library_steps.h"

#include "device/cuda/kernels/matmul_epilogue.h"
#include "device/cuda/kernels/weight_codes.h"
#include "device/cuda/kernels/weight_indices.h"

namespace outrider::cuda {
namespace {

constexpr int kChunkWords = kChunkBytes / 4;
constexpr int kPanelsPerBlock = 8;

// The grid is [unit][panel]. A thread takes half of a lane's every step, so that two write a whole sector.
template <int Bits, bool Uneven>
__global__ void __launch_bounds__(2 * kPanelLanes) expand_codes_kernel(const ExpandArgs args) {
  const WeightLayout& layout = args.layout;
  const int lane = thread_index() / 2;
  const int first = block_index() * kUnitDepth + thread_index() % 2 * kTile / 2;
  const std::byte* panel = args.codes + blockIdx.y * layout.panel_bytes();
  const auto read = [&](BitField field, unsigned(&words)[kChunkWords]) {
    const uint4 chunk = *reinterpret_cast<const uint4*>(panel + layout.word_offset(lane, first, field.plane));
    memcpy(words, &chunk, sizeof chunk);
#pragma unroll
    for (unsigned& word : words) word >>= field.shift;
  };
  unsigned low[kChunkWords];
  unsigned high[kChunkWords] = {};
  read(low_field(Bits, lane / kTile, 0), low);
  if constexpr (Bits > low_bits(Bits)) read(high_field(Bits, lane / kTile, 0), high);

  auto* row = reinterpret_cast<__half*>(args.weights) + (std::size_t{blockIdx.y} * kPanelLanes + lane) * layout.depth();
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const int input = first + step * kTile;
    const unsigned grid = grid_of(layout, panel, lane, input);
    const auto pair = [&](int i) {
      return dequantize_pair<Bits, Uneven>(low[i], high[i], step, pair_grids(grid, grid), layout.levels);
    };
    *reinterpret_cast<uint4*>(row + input) = {pair(0), pair(1), pair(2), pair(3)};
  }
}

// With the same grid, a thread takes a group.
__global__ void __launch_bounds__(2 * kPanelLanes) expand_indices_kernel(const ExpandArgs args) {
  const WeightLayout& layout = args.layout;
  const int lane = thread_index() / 2;
  const int input = block_index() * kUnitDepth + thread_index() % 2 * CodebookLayout::kGroupDepth;
  auto* row = reinterpret_cast<__half*>(args.weights) + (std::size_t{blockIdx.y} * kPanelLanes + lane) * layout.depth();
  group_of(layout, args.codes + blockIdx.y * layout.panel_bytes(), lane, input).expand(layout.levels, row + input);
}

// The grid is [row][panels], and a warp takes a panel.
__global__ void __launch_bounds__(kPanelsPerBlock* kWarp) finish_kernel(const FinishArgs args) {
  const int panel = static_cast<int>(blockIdx.y) * kPanelsPerBlock + warp_index();
  if (panel >= args.panels) return;
  const float* sums = args.sums + (std::size_t{blockIdx.x} * args.panels + panel) * kPanelLanes + lane_index();
  write_pair(args.product, block_index(), args.first_panel + panel, lane_index(), sums[0], sums[kPanelLanes / 2]);
}

}  // namespace

Launch expand_codes(const ExpandArgs& args) {
  const auto kernel = with_codes(args.layout, [&]<int Bits, bool Uneven>() {
    if constexpr (Bits == 0) {
      return &expand_indices_kernel;
    } else {
      return &expand_codes_kernel<Bits, Uneven>;
    }
  });
  return {kernel, dim3(args.layout.units, args.panels), 2 * kPanelLanes, 0, args};
}

Launch finish_sums(const FinishArgs& args) {
  return {&finish_kernel, dim3(args.product.output.count, divide_up(args.panels, kPanelsPerBlock)),
          kPanelsPerBlock * kWarp, 0, args};
}

}  // namespace outrider::cuda
