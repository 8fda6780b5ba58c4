#include <algorithm>

#include "device/cuda/kernels/attention.h"
#include "device/cuda/kernels/softmax.h"

namespace outrider::cuda {
namespace {

// The grid is [split row][query head][features], and a thread takes a feature.
__global__ void __launch_bounds__(kMostHeadDim) merge_kernel(const AttentionArgs args) {
  const int size = args.cache.value_dim;
  const int feature = static_cast<int>(blockIdx.z) * kMostHeadDim + thread_index();
  if (feature >= size) return;
  const int index = args.split_rows[blockIdx.x];
  const AttentionRow row = args.rows[index];
  const int segments = segments_of(row);
  const int stride = static_cast<int>(gridDim.y) * partial_floats(args.cache);
  const float* partial = args.partials + row.partial * stride + blockIdx.y * partial_floats(args.cache);

  Weighing all;
  float sum = 0;
#pragma unroll 8
  for (int segment = 0; segment < segments; ++segment, partial += stride) {
    sum = merge(all, {partial[size], partial[size + 1]})(sum, partial[feature]);
  }
  args.output.data[index * args.output.stride + blockIdx.y * size + feature] =
      sum * final_factor(all, args.sinks, static_cast<int>(blockIdx.y));
}

}  // namespace

Launch merge_partials(const AttentionArgs& args) {
  const int size = args.cache.value_dim;
  return {&merge_kernel, dim3(args.count, args.cache.heads * args.group, divide_up(size, kMostHeadDim)),
          std::min(round_up(size, kWarp), kMostHeadDim), 0, args};
}

}  // namespace outrider::cuda
