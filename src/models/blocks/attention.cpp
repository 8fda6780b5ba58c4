#include "models/blocks/attention.h"

namespace outrider {

// Each rank has whole heads.
void Attention::shard() const {
  query_key_value.split({.kind = Split::Kind::kOutputs, .heads = core.state.heads, .gates = gates});
  output_projection.split({Split::Kind::kInputs, core.state.heads});
}

void Attention::add_to(PassSize& size) const {
  size.body.add(query_key_value);
  size.body.add(output_projection);
  core.add_to(size);
}

void Attention::plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const {
  plan.add_activations(workspace.projected, rows, query_key_value.local_outputs());
  plan.add_activations(workspace.attended, rows, output_projection.local_inputs(), attended_type());
}

Rows Attention::forward(ForwardContext& context, Rows input, Workspace& workspace) const {
  const Rows projected = workspace.projected.rows(input.count, query_key_value.local_outputs());
  query_key_value.apply(
      {.input = input, .norm = address_of(input_norm), .output = projected, .adapted = context.adapted});
  const int queries = core.shard_on(context.rank).queries.count;
  const int keys = core.shard_on(context.rank).keys.count;
  const int first_key = queries + queries / core.state.heads.head_dim * gates;
  const CacheWriteOp heads{.queries = projected.columns(0, queries),
                           .keys = projected.columns(first_key, keys),
                           .values = projected.columns(first_key + keys, keys)};
  return core.attend(context, heads, workspace.attended, attended_type(),
                     projected.columns(queries, first_key - queries));
}

void Attention::project(const ForwardContext& context, Rows inner, bool accumulate, Rows output) const {
  output_projection.apply({.input = inner, .accumulate = accumulate, .output = output, .adapted = context.adapted});
}

}  // namespace outrider
