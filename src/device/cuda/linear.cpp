#include <algorithm>
#include <vector>

#include "base/error.h"
#include "device/cuda/operations.h"
#include "device/cuda/packed_update.h"
#include "device/cuda/product.h"

namespace outrider::cuda {
namespace {

// Rows are multiplied a band at a time, which bounds the workspaces and still fills any GPU several times over.
constexpr int kRowsPerBand = 2048;

LowRankTasks stage_tasks(Queue& queue, std::span<const UpdatedRows> updates, int first_row, int rows) {
  std::vector<LowRankTask> tasks;
  for (const UpdatedRows& run : updates) {
    const int end = std::min(run.first + run.count, first_row + rows);
    for (int row = std::max(run.first, first_row); row < end; row += kTile) {
      tasks.push_back(
          {static_cast<const PackedUpdate&>(*run.update).view, row - first_row, std::min(kTile, end - row)});
    }
  }
  int ranks = 0;
  for (const LowRankTask& task : tasks) ranks = std::max(ranks, task.update.ranks);
  return {queue.stage(tasks), static_cast<int>(tasks.size()), ranks};
}

// The product reads only what has been prepared, so its output may be the input.
void multiply_band(Context& context, const LinearOp& op, int first_row, int rows) {
  Queue& queue = context.queue;
  const auto& weight = static_cast<const PackedWeight&>(*op.weight);
  const WeightLayout& layout = weight.layout;
  const ExpertView view = weight.view();
  const PrepareArgs prepared = prepare_operands(context, layout,
                                                {.input = op.input.slice(first_row, rows).columns(0, weight.inputs),
                                                 .norm = view_of(op.norm),
                                                 .input_order = view.input_order,
                                                 .bias = view.bias});
  add_low_rank_terms(context, stage_tasks(queue, op.updates, first_row, rows), prepared, layout);

  const MatmulPlan plan = plan_matmul(layout, rows, queue.traits());
  queue.push(matmul({.weights = view.weights,
                     .layout = layout,
                     .plan = plan,
                     .inputs = prepared.operands,
                     .finishes = prepared.finishes,
                     .partials = context.partials.reserve<float>(queue, plan.partial_floats),
                     .arrivals = pointer_to<unsigned>(context.arrivals),
                     .output = op.output.slice(first_row, rows),
                     .activation = static_cast<int>(op.activation),
                     .accumulate = op.accumulate ? 1 : 0,
                     .cap = Cap::at(op.cap)}));
}

}  // namespace

void linear(Context& context, const LinearOp& op) {
  if (!context.arrivals) context.arrivals = context.queue.allocate_zeros(kMostSplitTiles * sizeof(unsigned));
  const int band = op.updates.empty() ? kRowsPerBand : kRowsPerUpdatedBand;
  for (int row = 0; row < op.input.count; row += band) {
    multiply_band(context, op, row, std::min(band, op.input.count - row));
  }
}

void embed(Context& context, const EmbedOp& op) {
  if (op.tokens.empty()) return;
  const auto& table = static_cast<const PackedWeight&>(*op.table);
  // A stray read would fault, and end every request.
  for (const TokenId token : op.tokens) {
    if (token < 0 || token >= table.layout.lanes()) fail("there is no row {} in a table of {}", token, table.outputs);
  }
  context.queue.push(embed_rows({.weights = table.data.get(),
                                 .layout = table.layout,
                                 .input_order = pointer_to<int>(table.device_input_order),
                                 .tokens = context.queue.stage(op.tokens),
                                 .output = op.output.slice(0, static_cast<int>(op.tokens.size())),
                                 .scale = op.scale,
                                 .accumulate = op.accumulate ? 1 : 0}));
}

}  // namespace outrider::cuda
