#include <algorithm>
#include <vector>

#include "device/cuda/operations.h"
#include "device/cuda/packed_update.h"
#include "device/cuda/product.h"
#include "device/per_head.h"

namespace outrider::cuda {
namespace {

// A recorded pass has as many tasks, and as many ranks, whichever adapters have which of its rows.
LowRankTasks stage_tasks(Queue& queue, const LinearOp& op, int first_row, int rows) {
  std::vector<LowRankTask> tasks;
  for (const UpdatedRows& run : op.updates) {
    const int end = std::min(run.first + run.count, first_row + rows);
    for (int row = std::max(run.first, first_row); row < end; row += kTile) {
      tasks.push_back(
          {static_cast<const PackedUpdate&>(*run.update).view, row - first_row, std::min(kTile, end - row)});
    }
  }
  if (tasks.empty()) return {};
  if (queue.is_recording()) tasks.resize(std::min(rows, rows / kTile + padded_runs(op.updates.size())));
  return {queue.stage(tasks), static_cast<int>(tasks.size()), static_cast<const PackedWeight&>(*op.weight).most_ranks};
}

bool is_aligned(Rows rows) {
  constexpr int kAlignment = 16;
  return reinterpret_cast<std::uintptr_t>(rows.data) % kAlignment == 0 &&
         rows.stride * rows.element_bytes() % kAlignment == 0;
}

// Whether a kernel can read the rows where they are, as it can those that the operation before has narrowed.
bool needs_no_preparing(const LinearOp& op, Rows input, const PackedWeight& weight) {
  const bool is_overwritten =
      op.output.data < op.input.at(op.input.count) && op.input.data < op.output.at(op.output.count);
  return input.type == DType::kBFloat16 && weight.layout.operand == Element::kBFloat16 &&
         input.width == weight.layout.depth() && is_aligned(input) && !is_overwritten && !op.norm && op.updates.empty();
}

// Whether they can be its `RawInputs`.
bool narrows_own_inputs(const MatmulPlan& plan, const LinearOp& op, Rows input, const PackedWeight& weight) {
  return takes_raw_inputs(weight.layout, plan) && input.width % 4 == 0 && is_aligned(input) &&
         weight.input_order.empty() && !op.norm && op.updates.empty();
}

void multiply_band(Context& context, const LinearOp& op, int first_row, int rows) {
  Queue& queue = context.queue;
  const auto& weight = static_cast<const PackedWeight&>(*op.weight);
  const WeightLayout& layout = weight.layout;
  const ExpertView view = weight.view();
  const Rows input = op.input.slice(first_row, rows).columns(0, weight.inputs);
  MatmulArgs args{.weights = view.weights,
                  .layout = layout,
                  .inputs = static_cast<const std::byte*>(input.data),
                  .input_stride = input.stride * input.element_bytes(),
                  .bias = view.bias,
                  .output = op.output.slice(first_row, rows),
                  .activation = static_cast<int>(op.activation),
                  .accumulate = op.accumulate ? 1 : 0,
                  .cap = Cap::at(op.cap)};
  const LibraryPlan* library = context.products.library_plan(layout, rows);
  if (library == nullptr) args.plan = context.products.plan(layout, rows);
  if (!needs_no_preparing(op, input, weight) || (library != nullptr && !library->can_read(input))) {
    const PrepareArgs prepared = place_operands(
        context, args, {.input = input, .norm = view_of(op.norm), .input_order = view.input_order, .bias = view.bias},
        library != nullptr ? library->rows : 0);
    if (narrows_own_inputs(args.plan, op, input, weight)) {
      const RawInputs raw{input, args.plan.is_float8 != 0 ? prepared.float8_operands : prepared.operands,
                          prepared.finishes};
      args.raw_inputs = const_cast<RawInputs*>(queue.stage(std::array{raw}));
    } else {
      queue.push(prepare_inputs(prepared));
      add_low_rank_terms(context, stage_tasks(queue, op, first_row, rows), prepared, layout);
    }
  }
  if (library != nullptr) return context.products.multiply(queue, args, *library);
  context.products.multiply(queue, args);
}

}  // namespace

void run(Context& context, const LinearOp& op) {
  if (as_per_head(op.weight) != nullptr) return multiply_heads(context, op);
  const int band = op.updates.empty() ? kRowsPerBand : kRowsPerUpdatedBand;
  for (int row = 0; row < op.input.count; row += band) {
    multiply_band(context, op, row, std::min(band, op.input.count - row));
  }
}

void run(Context& context, const EmbedOp& op) {
  if (op.tokens.size() == 0) return;
  const auto& table = static_cast<const PackedWeight&>(*op.table);
  context.queue.push(embed_rows({.weights = table.data.get(),
                                 .layout = table.layout,
                                 .input_order = pointer_to<int>(table.device_input_order),
                                 .tokens = context.queue.stage(op.tokens.values),
                                 .futures = op.tokens.futures,
                                 .output = op.output.slice(0, op.tokens.size()),
                                 .first_token = op.first_token,
                                 .scale = op.scale,
                                 .clears = op.clears ? 1 : 0}));
}

}  // namespace outrider::cuda
