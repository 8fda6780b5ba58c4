#include "models/blocks/feed_forward.h"

namespace outrider {

void Mlp::shard() const {
  up.split({Split::Kind::kOutputs});
  down.split({Split::Kind::kInputs});
}

void FeedForward::plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const {
  plan.add_activations(workspace.projected, rows, mlp.up.local_outputs(), mlp.down.input_type());
}

Rows FeedForward::forward(ForwardContext& context, Rows input, Workspace& workspace) const {
  const Rows inner = workspace.projected.rows(input.count, mlp.up.local_outputs(), mlp.down.input_type());
  mlp.up.apply({.input = input,
                .norm = address_of(input_norm),
                .activation = activation,
                .output = inner,
                .adapted = context.adapted});
  return inner;
}

void FeedForward::project(const ForwardContext& context, Rows inner, bool accumulate, Rows output) const {
  mlp.down.apply({.input = inner, .accumulate = accumulate, .output = output, .adapted = context.adapted});
}

}  // namespace outrider
