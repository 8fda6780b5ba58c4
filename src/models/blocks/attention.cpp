#include "models/blocks/attention.h"

namespace outrider {

// Each rank has whole heads. To normalize all together, it first gets the others' too.
void Attention::shard() const {
  if (!whole_norms) query_key_value.split({.kind = Split::Kind::kOutputs, .heads = core.state.heads, .gates = gates});
  output_projection.split({Split::Kind::kInputs, core.state.heads});
}

void Attention::add_to(PassSize& size) const {
  Block::add_to(size);
  core.add_to(size);
}

void Attention::plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const {
  plan.add_activations(workspace.projected, rows, query_key_value.local_outputs());
  if (whole_norms) query_key_value.plan_exchange(plan, rows, query_key_value.outputs());
  plan.add_activations(workspace.attended, rows, output_projection.local_inputs(), attended_type());
}

Attention::Heads Attention::compute_heads(const ForwardContext& context, Rows input, const Norm* norm,
                                          Workspace& workspace) const {
  const Rows projected = workspace.projected.rows(input.count, query_key_value.local_outputs());
  query_key_value.apply({.input = input, .norm = norm, .output = projected, .adapted = context.adapted});
  const parallel::HeadShard own = core.shard_on(context.rank);
  const int keys = core.state.source ? 0 : own.keys.count;
  const Rows own_gates = projected.columns(own.queries.count, own.queries.count / core.state.heads.head_dim * gates);
  const int first_key = own.queries.count + own_gates.width;
  CacheWriteOp heads{.queries = projected.columns(0, own.queries.count),
                     .keys = projected.columns(first_key, keys),
                     .values = projected.columns(first_key + (keys_are_values ? 0 : keys), keys),
                     .interleaved = interleaved};
  if (whole_norms) {
    const HeadShape& shape = core.state.heads;
    const Rows all_queries = projected.columns(0, shape.query_width());
    const Rows all_keys = projected.columns(shape.query_width(), shape.key_width());
    whole_norms->query.apply(context.rank, all_queries, all_queries, context.adapted);
    whole_norms->key.apply(context.rank, all_keys, all_keys, context.adapted);
    heads.queries = all_queries.columns(own.queries.first, own.queries.count);
    heads.keys = all_keys.columns(own.keys.first, keys);
    heads.values = projected.columns(shape.query_width() + shape.key_width() + own.keys.first, keys);
  }
  return {heads, own_gates};
}

Rows Attention::forward(ForwardContext& context, Rows input, Workspace& workspace) const {
  const Heads heads = compute_heads(context, input, address_of(input_norm), workspace);
  return core.attend(context, heads.op, workspace.attended, attended_type(), heads.gates);
}

void Attention::cache(ForwardContext& context, Rows input, Workspace& workspace) const {
  core.store(context, compute_heads(context, input, nullptr, workspace).op);
}

void Attention::project(const ForwardContext& context, Rows inner, bool accumulate, Rows output) const {
  output_projection.apply({.input = inner, .accumulate = accumulate, .output = output, .adapted = context.adapted});
}

}  // namespace outrider
