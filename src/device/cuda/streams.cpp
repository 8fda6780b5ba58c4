#include "device/cuda/kernels/streams.h"

#include "device/cuda/operations.h"

// The operations on the streams or the heads of a row.
namespace outrider::cuda {

void run(Context& context, const WeighStreamsOp& op) {
  if (op.weights.is_empty()) return;
  context.queue.push(weigh_streams({op.weights, op.scales, op.biases, op.streams, op.iterations, op.epsilon}));
}

void run(Context& context, const ReadStreamsOp& op) {
  if (op.streams.is_empty()) return;
  context.queue.push(read_streams({op.streams, op.weights, op.output, static_cast<int>(op.activation), op.scale}));
}

void run(Context& context, const WriteStreamsOp& op) {
  if (!op.streams.is_empty()) context.queue.push(write_streams(op));
}

void run(Context& context, const GateStreamsOp& op) {
  if (!op.keys.is_empty()) context.queue.push(gate_streams(op));
}

void run(Context& context, const PositionHeadsOp& op) {
  if (op.input.is_empty()) return;
  context.queue.push(position_heads({.input = op.input,
                                     .rotation = op.rotation,
                                     .output = op.output,
                                     .norm = view_of(op.norm),
                                     .head_dim = op.head_dim,
                                     .weight_step = op.norm_spans_heads ? op.head_dim : 0,
                                     .first_rotated = op.first_rotated,
                                     .interleaved = op.interleaved,
                                     .direction = static_cast<std::int16_t>(op.turns_back ? -1 : 1)}));
}

}  // namespace outrider::cuda
