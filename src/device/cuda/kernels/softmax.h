#pragma once

#include "device/cuda/kernels/attention.h"
#include "device/cuda/kernels/primitives.h"

// The running softmax of attention. Scores are in units of log2.
namespace outrider::cuda {

// The most positions that are weighed at once.
inline constexpr int kMostSpan = 64;
// Neighbouring lanes that share a query's scores.
inline constexpr int kQueryLanes = 8;

// The weights of some positions.
struct Weighing {
  float maximum = -kLargest;  // Finite, so that a row which sees nothing subtracts no infinity from another.
  float total = 0;            // Relative to the maximum.
};

// How a segment's sums join those of the earlier ones. Both ways of merging go through this, and so agree.
struct Blend {
  float earlier;
  float later;

  __device__ __forceinline__ float operator()(float sum, float addend) const {
    return fmaf(sum, earlier, addend * later);
  }
};

__device__ __forceinline__ Blend merge(Weighing& all, const Weighing& segment) {
  const float maximum = fmaxf(all.maximum, segment.maximum);
  const Blend blend{exp2f(all.maximum - maximum), exp2f(segment.maximum - maximum)};
  all = {maximum, blend(all.total, segment.total)};
  return blend;
}

// What a query's sums are finally multiplied by.
__device__ __forceinline__ float final_factor(const Weighing& all, const float* sinks, int head) {
  return 1 / (sinks != nullptr ? all.total + exp2f(sinks[head] * kLog2E - all.maximum) : all.total);
}

struct QueryState {
  AttentionRow row;
  Weighing segment;
  Weighing all;
  float rescale = 0;  // For the segment's sums so far, now that the latest span has moved its maximum.
  Blend blend{};      // Once the segment has ended.
};

// Turns a query's scores for the positions from `first` to `end` into weights. Those that it does not see get exactly
// zero, so its sums are the same whichever other queries share its task. The whole warp must call this.
template <typename T>
__device__ __forceinline__ void weigh_scores(QueryState& state, const float* scores, T* weights, int first, int end,
                                             float scale, Cap cap, bool ends_segment) {
  constexpr int kRuns = kMostSpan / kQueryLanes / 4;
  const int lane = thread_index() % kQueryLanes;
  const int seen_begin = state.row.begin - first;
  const int seen_end = min(state.row.end, end) - first;
  Weighing segment = state.segment;
  __syncwarp();  // One lane will replace the state.

  float values[kRuns][4];
  float maximum = segment.maximum;
#pragma unroll
  for (int run = 0; run < kRuns; ++run) {
    const int offset = (run * kQueryLanes + lane) * 4;
    const float4 four = *reinterpret_cast<const float4*>(scores + offset);
    const float raw[] = {four.x, four.y, four.z, four.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      values[run][i] = offset + i >= seen_begin && offset + i < seen_end ? capped(raw[i] * scale, cap) : -kInfinity;
      maximum = fmaxf(maximum, values[run][i]);
    }
  }
  maximum = reduce_lanes<kQueryLanes>(maximum, Larger{});
  float total = 0;
#pragma unroll
  for (int run = 0; run < kRuns; ++run) {
    const float4 four{exp2f(values[run][0] - maximum), exp2f(values[run][1] - maximum), exp2f(values[run][2] - maximum),
                      exp2f(values[run][3] - maximum)};
    store_four(weights + (run * kQueryLanes + lane) * 4, four);
    total += (four.x + four.y) + (four.z + four.w);
  }
  total = reduce_lanes<kQueryLanes>(total, Add{});
  if (lane != 0) return;

  const float rescale = exp2f(segment.maximum - maximum);
  segment = {maximum, fmaf(segment.total, rescale, total)};
  state.rescale = rescale;
  if (ends_segment) state.blend = merge(state.all, segment);
  state.segment = ends_segment ? Weighing{} : segment;
}

}  // namespace outrider::cuda
