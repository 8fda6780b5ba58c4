#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "device/cuda/kernels/routing.h"
#include "device/cuda/operations.h"
#include "device/cuda/packed_update.h"
#include "device/cuda/product.h"

namespace outrider::cuda {
namespace {

// The experts whose matrices one launch multiplies. The others have empty views.
struct SameLayout {
  WeightLayout layout;
  MatmulPlan plan;
  std::vector<ExpertView> views;
};

// One matrix of each expert. Their layouts differ if their formats do, or if ranks have cut their scattered groups.
struct ExpertGroup {
  std::vector<SameLayout> kinds;
  LowRankTasks terms;
  bool lacks_some = false;

  int tile_height() const {
    return std::ranges::min_element(kinds, {}, [](const SameLayout& kind) { return kind.plan.rows; })->plan.rows;
  }
};

ExpertGroup gather_group(const ExpertsOp& op, const Weight* ExpertsOp::Expert::* matrix,
                         const ProductKernels& kernels) {
  const int active = std::min(op.input.count * op.chosen, static_cast<int>(op.experts.size()));
  const int usual_rows = divide_up(op.input.count * op.chosen, active);
  std::vector<SameLayout> kinds;
  int most_ranks = 0;
  const auto [first, end] = op.held();
  for (int id = first; id < end; ++id) {
    const auto& weight = *static_cast<const PackedWeight*>(op.experts[id].*matrix);
    auto kind = std::ranges::find(kinds, weight.layout, &SameLayout::layout);
    if (kind == kinds.end()) {
      kind = kinds.insert(kind, {weight.layout, kernels.plan(weight.layout, usual_rows, active),
                                 std::vector<ExpertView>(op.experts.size())});
    }
    kind->views[id] = weight.view();
    most_ranks = std::max(most_ranks, weight.most_ranks.load());
  }
  return {std::move(kinds), {.most_ranks = most_ranks}, end - first < std::ssize(op.experts)};
}

// Points the tiles and the tasks at copies that leave out the experts without views.
void leave_out_others(Context& context, GroupedProduct& product) {
  const std::size_t task_bytes = product.terms.count * sizeof(LowRankTask);
  std::byte* memory = context.filtered.reserve(context.queue, task_bytes + product.tile_count * sizeof(RowTile));
  auto* tasks = reinterpret_cast<LowRankTask*>(memory);
  auto* tiles = reinterpret_cast<RowTile*>(memory + task_bytes);
  context.queue.push(filter_experts({product.matrices, product.row_matrices, product.tiles, product.terms.tasks, tiles,
                                     tasks, product.tile_count, product.terms.count}));
  product.tiles = tiles;
  product.terms.tasks = tasks;
}

void multiply(Context& context, const ExpertGroup& group, const RoutingArgs& routing, Rows input, Activation activation,
              Rows output) {
  for (const SameLayout& kind : group.kinds) {
    GroupedProduct product{.layout = kind.layout,
                           .plan = kind.plan,
                           .matrices = context.queue.stage(kind.views),
                           .row_matrices = routing.place_experts,
                           .tiles = routing.tiles,
                           .tile_count = routing.tile_count,
                           .terms = group.terms};
    if (group.kinds.size() > 1 || group.lacks_some) leave_out_others(context, product);
    multiply_grouped(context, product, input, activation, output);
  }
}

RoutingArgs plan_routing(Context& context, const ExpertsOp& op, Rows results, int height) {
  const std::size_t count = results.count;
  const auto experts = static_cast<int>(op.experts.size());
  // Only each expert's last tile is not full.
  const int tiles = std::min(results.count, results.count / height + experts);
  std::byte* memory = context.routes.reserve(
      context.queue, count * sizeof(Choice) + (2 * count + experts) * sizeof(int) + tiles * sizeof(RowTile));
  auto* places = reinterpret_cast<int*>(memory + count * sizeof(Choice));
  return {.results = results,
          .output = op.output,
          .choices = reinterpret_cast<Choice*>(memory),
          .place_rows = places,
          .place_experts = places + count,
          .first_places = places + 2 * count,
          .tiles = reinterpret_cast<RowTile*>(places + 2 * count + experts),
          .tile_count = tiles,
          .tile_rows = height,
          .chosen = op.chosen,
          .experts = experts,
          .accumulate = op.accumulate ? 1 : 0,
          .first_held = static_cast<std::int16_t>(op.held().first),
          .end_held = static_cast<std::int16_t>(op.held().second)};
}

ChoosingArgs plan_choosing(const ExpertsOp& op, const RoutingArgs& routing) {
  return {.scores = op.scores.columns(0, routing.experts),
          .listed = op.listed,
          .routed = op.routed,
          .bias = op.gating.bias,
          .expert_scales = op.gating.expert_scales,
          .choices = routing.choices,
          .chosen = op.chosen,
          .renormalize = op.renormalize ? 1 : 0,
          .function = static_cast<int>(op.gating.function),
          .groups = op.gating.groups,
          .chosen_groups = op.gating.chosen_groups,
          .groups_by_best_two = op.gating.groups_by_best_two ? 1 : 0,
          .scale = op.gating.scale};
}

const ExpertUpdate* stage_updates(Queue& queue, std::span<const ExpertsOp::Update> updates) {
  const auto view = [](const WeightUpdate* update) {
    return update != nullptr ? static_cast<const PackedUpdate&>(*update).device_view : nullptr;
  };
  std::vector<ExpertUpdate> views;
  views.reserve(updates.size());
  for (const ExpertsOp::Update& update : updates) views.push_back({view(update.up), view(update.down)});
  return queue.stage_indirect(views);
}

// Which rows meet which update is known only to the GPU, so it makes the tasks. The host only bounds their number.
void group_updated_rows(Context& context, const ExpertsOp& op, const RoutingArgs& routing, ExpertGroup& up,
                        ExpertGroup& down) {
  Queue& queue = context.queue;
  std::map<const ExpertsOp::Update*, const ExpertUpdate*> staged;
  std::vector<ExpertRun> runs;
  int done = 0;
  int count = 0;
  for (const auto& [first, rows, updates] : op.updates) {
    const ExpertUpdate*& views = staged[updates.data()];
    if (views == nullptr) views = stage_updates(queue, updates);
    if (done < first) runs.push_back({nullptr, done, first - done});
    runs.push_back({views, first, rows});
    done = first + rows;
    count += std::min(rows * op.chosen, rows * op.chosen / kTile + routing.experts);
  }
  if (done < op.input.count) runs.push_back({nullptr, done, op.input.count - done});
  if (queue.is_recording()) {
    const int padded = padded_runs(op.updates.size());
    runs.resize(2 * padded + 1);
    count = std::min(routing.results.count, routing.results.count / kTile + padded * routing.experts);
  }
  auto* tasks = context.expert_tasks.reserve<LowRankTask>(queue, std::size_t{2} * count);
  up.terms = {tasks, count, up.terms.most_ranks};
  down.terms = {tasks + count, count, down.terms.most_ranks};
  queue.push(group_by_run({routing, queue.stage(runs), tasks, tasks + count, static_cast<int>(runs.size()), count}));
}

void mix_band(Context& context, const ExpertsOp& op) {
  Queue& queue = context.queue;
  ExpertGroup up = gather_group(op, &ExpertsOp::Expert::up, context.products);
  ExpertGroup down = gather_group(op, &ExpertsOp::Expert::down, context.products);

  // Each expert's rows lie together. Its results take the place of its inputs.
  const int count = op.input.count * op.chosen;
  const int stride = std::max(op.input.width, op.output.width);
  const int inner_width = op.experts[op.held().first].up->outputs;
  auto* memory = context.expert_rows.reserve<float>(queue, static_cast<std::size_t>(count) * (stride + inner_width));
  const Rows inputs{memory, count, op.input.width, stride};
  const Rows results{memory, count, op.output.width, stride};
  const Rows inner{inputs.row(count), count, inner_width, inner_width};

  const RoutingArgs routing = plan_routing(context, op, results, std::min(up.tile_height(), down.tile_height()));
  queue.push(choose_experts(plan_choosing(op, routing)));
  queue.push(sort_by_expert(routing));
  if (!op.updates.empty()) group_updated_rows(context, op, routing, up, down);
  queue.push(move_rows({.source = op.input, .target = inputs, .rows = routing.place_rows, .count = count}));
  multiply(context, up, routing, inputs, op.activation, inner);
  multiply(context, down, routing, inner, Activation::kNone, results);
  queue.push(combine_experts(routing));
}

// What lies of the runs within a band, counted from its first row.
std::vector<ExpertsOp::UpdatedRun> runs_within(std::span<const ExpertsOp::UpdatedRun> runs, int first, int rows) {
  std::vector<ExpertsOp::UpdatedRun> within;
  for (const ExpertsOp::UpdatedRun& run : runs) {
    const int begin = std::max(run.first - first, 0);
    const int end = std::min(run.first + run.count - first, rows);
    if (begin < end) within.push_back({begin, end - begin, run.experts});
  }
  return within;
}

}  // namespace

void run(Context& context, const ExpertsOp& op) {
  const int band = op.updates.empty() ? op.input.count : kRowsPerUpdatedBand;
  for (int first = 0; first < op.input.count; first += band) {
    const int rows = std::min(band, op.input.count - first);
    const std::vector<ExpertsOp::UpdatedRun> runs = runs_within(op.updates, first, rows);
    ExpertsOp own = op;
    own.input = op.input.slice(first, rows);
    own.scores = op.scores.slice(first, rows);
    own.output = op.output.slice(first, rows);
    own.listed = op.listed.slice(first, rows);
    own.routed = op.routed.slice(first, rows);
    own.updates = runs;
    mix_band(context, own);
  }
}

}  // namespace outrider::cuda
