#include "device/cuda/kernels/recurrence.h"

#include <array>

#include "device/cuda/operations.h"

// The operations on recurrent states.
namespace outrider::cuda {
namespace {

// A batch's layers share it, during one epoch of the queue.
const RecurrentView* stage_view(Queue& queue, const RecurrentBatch& batch) {
  struct Staged {
    const Queue* queue;
    std::uint64_t epoch;
    const RecurrentView* view;
  };
  const auto* staged = std::any_cast<Staged>(&batch.memo());
  if (staged != nullptr && staged->queue == &queue && staged->epoch == queue.epoch()) return staged->view;
  const RecurrentView view{queue.stage_indirect(batch.runs()),
                           queue.stage_indirect(batch.rows()),
                           queue.stage_indirect(batch.visits()),
                           queue.stage_indirect(batch.saves()),
                           batch.futures(),
                           static_cast<int>(batch.runs().size())};
  return batch.memo().emplace<Staged>(&queue, queue.epoch(), queue.stage(std::array{view})).view;
}

}  // namespace

void run(Context& context, const ConvolutionOp& op) {
  if (op.input.is_empty()) return;
  context.queue.push(convolve_rows({stage_view(context.queue, *op.batch), op.layer, op.input, op.output, op.weights,
                                    op.bias, static_cast<int>(op.activation)}));
}

// A recorded pass may have as many sequences as rows.
void run(Context& context, const ScanOp& op) {
  if (op.output.is_empty()) return;
  Queue& queue = context.queue;
  queue.push(scan_runs({stage_view(queue, *op.batch), op.layer, op.input, op.steps, op.strengths, op.output,
                        op.parameters, op.least_step, op.most_step},
                       queue.is_recording() ? op.input.count : static_cast<int>(op.batch->runs().size())));
}

void run(Context& context, const KeepDraftsOp& op) {
  Queue& queue = context.queue;
  if (op.layers.empty() || (op.paths.empty() && !queue.is_recording())) return;
  queue.push(keep_drafts({queue.stage(op.layers), queue.stage_list(op.paths), queue.stage_list(op.saves), op.futures},
                         op.layers));
}

void run(Context& context, const GatedNormOp& op) {
  if (op.input.is_empty()) return;
  context.queue.push(
      normalize_gated({op.input, op.gates, op.output, op.weight, op.group, op.shares_weight ? 0 : op.group, op.epsilon,
                       static_cast<std::int16_t>(op.activation), op.gates_first}));
}

}  // namespace outrider::cuda
