#include "device/cuda/kernels/primitives.h"
#include "device/cuda/kernels/routing.h"

namespace outrider::cuda {
namespace {

// A block takes a row, and a thread an expert, which is chosen if few enough others beat it.
__global__ void __launch_bounds__(kMostThreads) choose_kernel(const RoutingArgs args) {
  const int experts = args.scores.width;
  const int own = thread_index();
  float* keys = shared_at<float>(0);
  int* is_chosen = shared_at<int>(experts * 4);
  const float score = own < experts ? args.scores.data[blockIdx.x * args.scores.stride + own] : 0;
  const float key = fmaxf(score, -kInfinity);  // Which NaN becomes.
  if (own < experts) keys[own] = key;
  __syncthreads();

  int better = 0;
  float best = key;
  for (int other = 0; own < experts && other < experts; ++other) {
    better += keys[other] > key || (keys[other] == key && other < own) ? 1 : 0;
    best = fmaxf(best, keys[other]);
  }
  if (own < experts) is_chosen[own] = better < args.chosen ? 1 : 0;
  __syncthreads();
  if (own >= experts || better >= args.chosen) return;

  int earlier = 0;
  float total = 0;
  for (int other = 0; other < experts; ++other) {
    if (other < own) earlier += is_chosen[other];
    if (args.renormalize == 0 || is_chosen[other] != 0) total += expf(keys[other] - best);
  }
  args.choices[blockIdx.x * args.chosen + earlier] = {own, expf(score - best) / total, 0};
}

// One block. The order of an expert's rows is left to chance, since no row's result depends on its place.
__global__ void __launch_bounds__(kMostThreads) sort_kernel(const RoutingArgs args) {
  const int experts = args.scores.width;
  const int own = thread_index();
  const int count = args.results.count;
  int* sizes = shared_at<int>(0);
  int* firsts = sizes + experts;
  if (own < experts) sizes[own] = 0;
  for (int i = own; i < args.tile_count; i += block_threads()) args.tiles[i] = {};
  __syncthreads();
  for (int i = own; i < count; i += block_threads())
    args.choices[i].place = atomicAdd(sizes + args.choices[i].expert, 1);
  __syncthreads();

  if (own < experts) {
    int first = 0;
    int tile = 0;
    for (int other = 0; other < own; ++other) {
      first += sizes[other];
      if (sizes[other] > 0) tile += divide_up(sizes[other], args.tile_rows);
    }
    firsts[own] = first;
    for (int row = 0; row < sizes[own]; row += args.tile_rows) {
      args.tiles[tile++] = {first + row, min(args.tile_rows, sizes[own] - row), own};
    }
  }
  __syncthreads();
  for (int i = own; i < count; i += block_threads()) {
    Choice& choice = args.choices[i];
    choice.place += firsts[choice.expert];
    args.place_rows[choice.place] = i / args.chosen;
    args.place_experts[choice.place] = choice.expert;
  }
}

// A block takes a row.
__global__ void __launch_bounds__(kMostThreads) combine_kernel(const RoutingArgs args) {
  const Choice* choices = args.choices + blockIdx.x * args.chosen;
  float* output = args.output.data + blockIdx.x * args.output.stride;
  for (int i = thread_index(); i < args.output.width; i += block_threads()) {
    float sum = 0;
    for (int choice = 0; choice < args.chosen; ++choice) {
      sum += choices[choice].share * args.results.data[choices[choice].place * args.results.stride + i];
    }
    output[i] = (args.accumulate != 0 ? output[i] : 0) + sum;
  }
}

}  // namespace

Launch choose_experts(const RoutingArgs& args) {
  return {&choose_kernel, dim3(args.scores.count), round_up(args.scores.width, kWarp), 8 * args.scores.width, args};
}

Launch sort_by_expert(const RoutingArgs& args) {
  const int for_choices = threads_for_row(args.results.count);
  const int for_experts = round_up(args.scores.width, kWarp);
  return {&sort_kernel, dim3(1), for_choices > for_experts ? for_choices : for_experts, 8 * args.scores.width, args};
}

Launch combine_experts(const RoutingArgs& args) {
  return {&combine_kernel, dim3(args.output.count), threads_for_row(args.output.width), 0, args};
}

}  // namespace outrider::cuda
