#include <algorithm>

#include "device/cuda/kernels/low_rank.h"
#include "device/cuda/kernels/tensor_core.h"

// These matrices are small and each is read once, so fragments come straight from global memory.
namespace outrider::cuda {
namespace {

constexpr int kTileFloats = kTile * kTile;
constexpr int kTileBytes = kTileFloats * sizeof(float);
// A shrink has few outputs and a long sum, so many warps share that. Their number follows from the depth alone.
constexpr int kMostShrinkWarps = 16;
constexpr int kDepthPerShrinkWarp = 256;

// The grid is [task][tile of ranks].
template <typename T>
__global__ void __launch_bounds__(kMostShrinkWarps* kWarp, 1) shrink_kernel(const LowRankArgs args) {
  using Core = TensorCore<T>;
  const LowRankTask task = args.tasks[blockIdx.x];
  const int first_rank = static_cast<int>(blockIdx.y) * kTile;
  if (first_rank >= task.update.ranks) return;
  const int depth = args.layout.depth();
  const int warps = block_threads() / kWarp;
  const T* down = reinterpret_cast<const T*>(task.update.down) + static_cast<std::size_t>(first_rank) * depth;
  const T* inputs = reinterpret_cast<const T*>(args.inputs) + static_cast<std::size_t>(task.first_row) * depth;

  typename Core::Sums sums;
  Core::clear(sums);
  for (int unit = warp_index() * kUnitDepth; unit < depth; unit += warps * kUnitDepth) {
    typename Core::Left weights[kSteps];
    typename Core::Transposed values[kSteps];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      Core::load(weights[step], down + unit + step * kTile, depth);
      Core::load(values[step], inputs + unit + step * kTile, depth);
    }
#pragma unroll
    for (int step = 0; step < kSteps; ++step) Core::add_product(sums, weights[step], values[step]);
  }
  float* parts = shared_at<float>(0);
  Core::store_transposed(parts + warp_index() * kTileFloats, sums, kTile);
  __syncthreads();

  T* shrunk = reinterpret_cast<T*>(args.shrunk) + task.first_row * args.most_ranks + first_rank;
  for (int i = thread_index(); i < task.rows * kTile; i += block_threads()) {
    float total = 0;
    for (int warp = 0; warp < warps; ++warp) total += parts[warp * kTileFloats + i];
    shrunk[i / kTile * args.most_ranks + i % kTile] = narrow<T>(total * task.update.shrunk_factor);
  }
}

// The grid is [task][panel], and a warp takes a strip.
template <typename T>
__global__ void __launch_bounds__(kStrips* kWarp) expand_kernel(const LowRankArgs args) {
  using Core = TensorCore<T>;
  const LowRankTask task = args.tasks[blockIdx.x];
  if (task.rows == 0) return;
  const int strip_index = static_cast<int>(blockIdx.y) * kStrips + warp_index();
  const UpStrip strip = task.update.strips[strip_index];
  const T* up = reinterpret_cast<const T*>(task.update.up) + strip.offset;
  const T* shrunk = reinterpret_cast<const T*>(args.shrunk) + task.first_row * args.most_ranks + strip.first_rank;

  typename Core::Sums sums;
  Core::clear(sums);
  for (int rank = 0; rank < strip.ranks; rank += kTile) {
    typename Core::Left weights;
    typename Core::Transposed values;
    Core::load(weights, up + rank, strip.ranks);
    Core::load(values, shrunk + rank, args.most_ranks);
    Core::add_product(sums, weights, values);
  }
  float* tile = shared_at<float>(warp_index() * kTileBytes);
  Core::store_transposed(tile, sums, kTile);
  __syncwarp();

  const std::size_t lanes = args.layout.lanes();
  float* expanded = args.expanded + task.first_row * lanes;
  for (int i = lane_index(); i < task.rows * kTile; i += kWarp) {
    expanded[i / kTile * lanes + strip_index * kTile + i % kTile] = tile[i] * task.update.expanded_factor;
  }
  if (blockIdx.y == 0 && thread_index() < task.rows) {
    RowFinish& finish = args.finishes[task.first_row + thread_index()];
    finish.low_rank = expanded + thread_index() * lanes;
    finish.scale = task.update.scale;
    if (task.update.bias != nullptr) finish.bias = task.update.bias;
  }
}

}  // namespace

Launch shrink(const LowRankArgs& args) {
  const auto kernel = with_operand(args.layout.operand, [](auto operand) { return &shrink_kernel<decltype(operand)>; });
  const int warps = std::min(divide_up(args.layout.depth(), kDepthPerShrinkWarp), kMostShrinkWarps);
  return {kernel, dim3(args.task_count, args.most_ranks / kTile), warps * kWarp, warps * kTileBytes, args};
}

Launch expand(const LowRankArgs& args) {
  const auto kernel = with_operand(args.layout.operand, [](auto operand) { return &expand_kernel<decltype(operand)>; });
  return {kernel, dim3(args.task_count, args.layout.panels), kStrips * kWarp, kStrips * kTileBytes, args};
}

}  // namespace outrider::cuda
