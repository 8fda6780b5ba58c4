#include "device/cuda/kernels/primitives.h"
#include "device/cuda/kernels/routing.h"
#include "device/operations.h"

namespace outrider::cuda {
namespace {

// The lowest index wins among equals.
__device__ __forceinline__ int count_better(const float* ranks, int count, int own) {
  const float rank = ranks[own];
  int better = 0;
  for (int other = 0; other < count; ++other)
    better += ranks[other] > rank || (ranks[other] == rank && other < own) ? 1 : 0;
  return better;
}

// NaN becomes the lowest.
__device__ __forceinline__ float as_rank(float value) { return fmaxf(value, -kInfinity); }

// For a softmax, that is the score itself.
__device__ __forceinline__ float gated_score(float score, Gating::Function function) {
  if (function == Gating::Function::kSoftmax) return score;
  if (function == Gating::Function::kSigmoid) return 1 / (1 + expf(-score));
  return sqrtf(fmaxf(score, 0) + log1pf(expf(-fabsf(score))));
}

__device__ __forceinline__ float times_listed(const ChoosingArgs& args, int id) {
  float times = 0;
  for (int i = 0; i < args.chosen; ++i) times += args.listed.row(block_index())[i] == static_cast<float>(id) ? 1 : 0;
  return times;
}

// Gives the lowest rank to the experts outside the best groups. All threads take part.
__device__ __forceinline__ void close_groups(const ChoosingArgs& args, float* ranks, float* group_ranks) {
  const int own = thread_index();
  const int size = args.scores.width / args.groups;
  if (own < args.groups) {
    float best = -kInfinity;
    float second = -kInfinity;
    for (int member = own * size; member < (own + 1) * size; ++member) {
      second = fmaxf(second, fminf(best, ranks[member]));
      best = fmaxf(best, ranks[member]);
    }
    group_ranks[own] = args.groups_by_best_two != 0 ? as_rank(best + second) : best;
  }
  __syncthreads();
  if (own < args.scores.width && count_better(group_ranks, args.groups, own / size) >= args.chosen_groups)
    ranks[own] = -kInfinity;
  __syncthreads();
}

// A block takes a row, and a thread an expert, which is chosen if few enough others beat it.
__global__ void __launch_bounds__(kMostThreads) choose_kernel(const ChoosingArgs args) {
  const int experts = args.scores.width;
  const int own = thread_index();
  const auto function = static_cast<Gating::Function>(args.function);
  const bool is_softmax = function == Gating::Function::kSoftmax;
  const bool is_listed = args.listed.width > 0;
  float* values = shared_at<float>(0);  // The gated scores.
  float* ranks = values + experts;
  int* is_chosen = shared_at<int>(experts * 8);
  if (own < experts) {
    values[own] = gated_score(args.scores.row(block_index())[own], function);
    ranks[own] =
        is_listed ? times_listed(args, own) : as_rank(values[own] + (args.bias != nullptr ? args.bias[own] : 0));
  }
  __syncthreads();
  if (args.chosen_groups < args.groups) close_groups(args, ranks, shared_at<float>(experts * 12));
  if (own < experts) is_chosen[own] = count_better(ranks, experts, own) < args.chosen ? 1 : 0;
  __syncthreads();
  if (own >= experts || is_chosen[own] == 0) return;

  const auto is_summed = [&](int id) { return args.renormalize == 0 || is_chosen[id] != 0; };
  int earlier = 0;
  float best = -kInfinity;
  for (int other = 0; other < experts; ++other) {
    if (other < own) earlier += is_chosen[other];
    if (is_summed(other)) best = fmaxf(best, values[other]);
  }
  const auto weight = [&](int id) {
    return (is_softmax ? expf(values[id] - best) : values[id]) * (is_listed ? ranks[id] : 1);
  };
  float total = 1;
  if (args.renormalize != 0 || is_softmax) {
    total = 1e-20F;  // Sigmoids may all be zero.
    for (int other = 0; other < experts; ++other) {
      if (is_summed(other)) total += weight(other);
    }
  }
  const float own_scale = args.expert_scales != nullptr ? args.expert_scales[own] : 1;
  args.choices[blockIdx.x * args.chosen + earlier] = {own, weight(own) / total * args.scale * own_scale, 0};
  if (args.routed.width > 0) args.routed.row(block_index())[earlier] = static_cast<float>(own);
}

// One block. The order of an expert's rows is left to chance, since no row's result depends on its place.
__global__ void __launch_bounds__(kMostThreads) sort_kernel(const RoutingArgs args) {
  const int experts = args.experts;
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
    firsts[own] = args.first_places[own] = first;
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

// One block, which hands out the places again, a run at a time.
__global__ void __launch_bounds__(kMostThreads) group_kernel(const GroupingArgs args) {
  const RoutingArgs& routing = args.routing;
  const int own = thread_index();
  const bool has_expert = own < routing.experts;
  int* tasks = shared_at<int>(0);
  int* next_places = tasks + 1;
  if (own == 0) *tasks = 0;
  if (has_expert) next_places[own] = routing.first_places[own];
  for (int i = own; i < args.task_count; i += block_threads()) args.up_tasks[i] = args.down_tasks[i] = {};

  for (int index = 0; index < args.run_count; ++index) {
    const ExpertRun run = args.runs[index];
    const int begin = has_expert ? next_places[own] : 0;
    __syncthreads();
    const int last = (run.first_row + run.rows) * routing.chosen;
    for (int i = run.first_row * routing.chosen + own; i < last; i += block_threads()) {
      Choice& choice = routing.choices[i];
      choice.place = atomicAdd(next_places + choice.expert, 1);
      routing.place_rows[choice.place] = i / routing.chosen;
    }
    __syncthreads();
    if (!has_expert || run.updates == nullptr) continue;
    const ExpertUpdate update = run.updates[own];
    for (int first = begin; first < next_places[own]; first += kTile) {
      const int task = atomicAdd(tasks, 1);
      const int rows = min(kTile, next_places[own] - first);
      if (update.up != nullptr) args.up_tasks[task] = {*update.up, first, rows};
      if (update.down != nullptr) args.down_tasks[task] = {*update.down, first, rows};
    }
  }
}

// One block.
__global__ void __launch_bounds__(kMostThreads) filter_kernel(const FilterArgs args) {
  const auto is_kept = [&](int place) { return args.experts[args.place_experts[place]].weights != nullptr; };
  for (int i = thread_index(); i < args.tile_count; i += block_threads())
    args.kept_tiles[i] = is_kept(args.tiles[i].first_row) ? args.tiles[i] : RowTile{};
  for (int i = thread_index(); i < args.task_count; i += block_threads())
    args.kept_tasks[i] = is_kept(args.tasks[i].first_row) ? args.tasks[i] : LowRankTask{};
}

// A block takes a row.
__global__ void __launch_bounds__(kMostThreads) combine_kernel(const RoutingArgs args) {
  const Choice* choices = args.choices + blockIdx.x * args.chosen;
  float* output = args.output.row(block_index());
  for (int i = thread_index(); i < args.output.width; i += block_threads()) {
    float sum = 0;
    for (int choice = 0; choice < args.chosen; ++choice) {
      if (choices[choice].expert < args.first_held || choices[choice].expert >= args.end_held) continue;
      sum += choices[choice].share * args.results.row(choices[choice].place)[i];
    }
    output[i] = (args.accumulate != 0 ? output[i] : 0) + sum;
  }
}

// At least one for each expert.
int sorting_threads(const RoutingArgs& args) {
  const int for_choices = threads_for_row(args.results.count);
  const int for_experts = round_up(args.experts, kWarp);
  return for_choices > for_experts ? for_choices : for_experts;
}

}  // namespace

Launch choose_experts(const ChoosingArgs& args) {
  const int experts = args.scores.width;
  return {&choose_kernel, dim3(args.scores.count), round_up(experts, kWarp), 4 * (3 * experts + args.groups), args};
}

Launch sort_by_expert(const RoutingArgs& args) {
  return {&sort_kernel, dim3(1), sorting_threads(args), 8 * args.experts, args};
}

Launch group_by_run(const GroupingArgs& args) {
  return {&group_kernel, dim3(1), sorting_threads(args.routing), 4 * (1 + args.routing.experts), args};
}

Launch filter_experts(const FilterArgs& args) {
  return {&filter_kernel, dim3(1), threads_for_row(args.tile_count + args.task_count), 0, args};
}

Launch combine_experts(const RoutingArgs& args) {
  return {&combine_kernel, dim3(args.output.count), threads_for_row(args.output.width), 0, args};
}

}  // namespace outrider::cuda
