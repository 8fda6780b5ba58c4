#include "models/blocks/shared_expert.h"

namespace outrider {

void GatedSharedExpert::shard() const {
  mlp.shard();
  gate.split({Split::Kind::kReplicated});
}

void GatedSharedExpert::plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const {
  plan.add_activations(workspace.projected, rows, mlp.up.local_outputs(), mlp.down.input_type());
  plan.add_activations(workspace.attended, rows, mlp.down.outputs() + 1);
}

// The MLP's result, and beside it the gate.
Rows GatedSharedExpert::forward(ForwardContext& context, Rows input, Workspace& workspace) const {
  const Rows inner = workspace.projected.rows(input.count, mlp.up.local_outputs(), mlp.down.input_type());
  const Rows both = workspace.attended.rows(input.count, input.width + 1);
  const Norm* norm = address_of(input_norm);
  mlp.up.apply({.input = input, .norm = norm, .activation = activation, .output = inner, .adapted = context.adapted});
  mlp.down.apply({.input = inner, .output = both.columns(0, input.width), .adapted = context.adapted});
  gate.apply({.input = input, .norm = norm, .output = both.columns(input.width, 1), .adapted = context.adapted});
  return both;
}

void GatedSharedExpert::project(const ForwardContext& context, Rows inner, bool accumulate, Rows output) const {
  context.rank.run(MultiplyOp{inner.columns(0, output.width), inner.columns(output.width, 1), Activation::kSigmoid,
                              accumulate, output});
}

}  // namespace outrider
