#include <algorithm>
#include <cstring>
#include <vector>

#include "base/error.h"
#include "device/cuda/kernels/routing.h"
#include "device/cuda/operations.h"
#include "device/cuda/packed_weight.h"

namespace outrider::cuda {
namespace {

// One matrix of each expert.
struct ExpertGroup {
  WeightLayout layout;
  MatmulPlan plan;
  const ExpertView* views;
};

ExpertGroup stage_group(Queue& queue, const ExpertsOp& op, const Weight* ExpertsOp::Expert::* matrix) {
  const WeightLayout& layout = static_cast<const PackedWeight*>(op.experts.front().*matrix)->layout;
  std::vector<ExpertView> views;
  views.reserve(op.experts.size());
  for (const ExpertsOp::Expert& expert : op.experts) {
    const auto& weight = *static_cast<const PackedWeight*>(expert.*matrix);
    if (std::memcmp(&weight.layout, &layout, sizeof layout) != 0)
      fail("the experts of a layer are stored in different formats, which needs --device cpu");
    views.push_back(
        {weight.data.get(), pointer_to<int>(weight.device_input_order), pointer_to<float>(weight.device_bias)});
  }
  const int usual_rows = divide_up(op.input.count * op.chosen, static_cast<int>(op.experts.size()));
  const MatmulPlan plan = plan_matmul(layout, usual_rows, queue.traits());
  return {layout, {.blocking = plan.blocking, .stages = plan.stages}, queue.stage(views)};
}

void multiply(Context& context, const ExpertGroup& group, const RoutingArgs& routing, Rows input, Activation activation,
              Rows output) {
  Queue& queue = context.queue;
  const std::size_t row_bytes = static_cast<std::size_t>(group.layout.depth()) * size_of(group.layout.operand);
  const PrepareArgs prepared{.input = input,
                             .operands = context.operands.reserve(queue, (input.count + kTile) * row_bytes),
                             .finishes = context.finishes.reserve<RowFinish>(queue, input.count),
                             .operand = group.layout.operand,
                             .depth = group.layout.depth(),
                             .experts = group.views,
                             .row_experts = routing.place_experts};
  queue.push(prepare_inputs(prepared));
  queue.push(matmul({.layout = group.layout,
                     .plan = group.plan,
                     .inputs = prepared.operands,
                     .finishes = prepared.finishes,
                     .output = output,
                     .activation = static_cast<int>(activation),
                     .experts = group.views,
                     .tiles = routing.tiles,
                     .tile_count = routing.tile_count}));
}

RoutingArgs plan_routing(Context& context, const ExpertsOp& op, Rows results, int height) {
  const std::size_t count = results.count;
  const auto experts = static_cast<int>(op.experts.size());
  // Only each expert's last tile is not full.
  const int tiles = std::min(results.count, results.count / height + experts);
  std::byte* memory =
      context.routes.reserve(context.queue, count * (sizeof(Choice) + 2 * sizeof(int)) + tiles * sizeof(RowTile));
  auto* places = reinterpret_cast<int*>(memory + count * sizeof(Choice));
  return {.scores = op.scores.columns(0, experts),
          .results = results,
          .output = op.output,
          .choices = reinterpret_cast<Choice*>(memory),
          .place_rows = places,
          .place_experts = places + count,
          .tiles = reinterpret_cast<RowTile*>(places + 2 * count),
          .tile_count = tiles,
          .tile_rows = height,
          .chosen = op.chosen,
          .renormalize = op.renormalize ? 1 : 0,
          .accumulate = op.accumulate ? 1 : 0};
}

}  // namespace

void mix_experts(Context& context, const ExpertsOp& op) {
  if (op.input.count == 0) return;
  Queue& queue = context.queue;
  const ExpertGroup up = stage_group(queue, op, &ExpertsOp::Expert::up);
  const ExpertGroup down = stage_group(queue, op, &ExpertsOp::Expert::down);

  // Each expert's rows lie together. Its results take the place of its inputs.
  const int count = op.input.count * op.chosen;
  const int stride = std::max(op.input.width, op.output.width);
  auto* memory = context.floats.reserve<float>(queue, static_cast<std::size_t>(count) * (stride + up.layout.outputs));
  const Rows inputs{memory, count, op.input.width, stride};
  const Rows results{memory, count, op.output.width, stride};
  const Rows inner{inputs.row(count), count, up.layout.outputs, up.layout.outputs};

  const RoutingArgs routing = plan_routing(context, op, results, std::min(tile_rows(up.plan), tile_rows(down.plan)));
  queue.push(choose_experts(routing));
  queue.push(sort_by_expert(routing));
  queue.push(move_rows({op.input, inputs, routing.place_rows, 0}));
  multiply(context, up, routing, inputs, op.activation, inner);
  multiply(context, down, routing, inner, Activation::kNone, results);
  queue.push(combine_experts(routing));
}

}  // namespace outrider::cuda
