#include "models/blocks/latent_attention.h"

namespace outrider {

// Each rank has whole heads, from the queries on.
void LatentBlock::shard() const {
  query.split({.kind = Split::Kind::kOutputs, .head_dim = query.outputs() / heads});
  key_up.split({Split::Kind::kOutputs});
  value_up.split({Split::Kind::kOutputs});
  output_projection.split({.kind = Split::Kind::kInputs, .head_dim = output_projection.inputs() / heads});
}

void LatentBlock::plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const {
  plan.add_activations(workspace.projected, rows, compression.outputs());
  plan.add_activations(workspace.latent, rows, key_up.local_inputs() + key_up.local_outputs());
  plan.add_activations(workspace.attended, rows, value_up.local_inputs(), value_up.input_type());
  plan.add_activations(workspace.latent, rows, value_up.local_outputs());
}

LatentBlock::Absorbed LatentBlock::absorb(const ForwardContext& context, Rows input, Workspace& workspace) const {
  const Rows compressed = workspace.projected.rows(input.count, compression.outputs());
  compression.apply({.input = input, .norm = address_of(input_norm), .output = compressed, .adapted = context.adapted});
  const int query_rank = query_norm ? query.inputs() : 0;
  const Rows keys = compressed.columns(query_rank, compressed.width - query_rank);
  const Rows latents = keys.columns(0, latent_dim);
  latent_norm.apply(context.rank, latents, latents, context.adapted);

  const Rows both = workspace.latent.rows(input.count, key_up.local_inputs() + key_up.local_outputs());
  const Linear::Call call{.input = query_norm ? compressed.columns(0, query_rank) : input,
                          .norm = address_of(query_norm ? query_norm : input_norm),
                          .output = both.columns(0, key_up.local_inputs()),
                          .adapted = context.adapted};
  const Rows absorbed = both.columns(call.output.width, key_up.local_outputs());
  query.apply(call);
  key_up.apply({.input = call.output, .output = absorbed, .adapted = context.adapted});
  return {call, absorbed, keys};
}

Rows LatentBlock::values_of(const ForwardContext& context, Rows attended, Workspace& workspace) const {
  const Rows values = workspace.latent.rows(attended.count, value_up.local_outputs());
  value_up.apply({.input = attended, .output = values, .adapted = context.adapted});
  return values;
}

void LatentBlock::project(const ForwardContext& context, Rows inner, bool accumulate, Rows output) const {
  output_projection.apply({.input = inner, .accumulate = accumulate, .output = output, .adapted = context.adapted});
}

void LatentAttention::add_to(PassSize& size) const {
  Block::add_to(size);
  core.add_to(size);
}

Rows LatentAttention::forward(ForwardContext& context, Rows input, Workspace& workspace) const {
  const Absorbed absorbed = absorb(context, input, workspace);
  const CacheWriteOp write{
      .queries = absorbed.queries, .keys = absorbed.keys, .first_rotated = latent_dim, .interleaved = interleaved};
  return values_of(context, core.attend(context, write, workspace.attended, value_up.input_type()), workspace);
}

std::vector<TensorState> IndexedLatentAttention::tensors() const {
  std::vector<TensorState> states;
  if (indexer) indexer->keys.add_states(states);
  keys.add_states(states);
  return states;
}

void IndexedLatentAttention::shard() const {
  LatentBlock::shard();
  if (indexer) indexer->shard();
}

void IndexedLatentAttention::add_to(PassSize& size) const {
  Block::add_to(size);
  if (indexer) indexer->add_to(size);
  size.body.operations_per_row += 2.0 * heads * (keys.dim + latent_dim) * most_chosen;
}

void IndexedLatentAttention::plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const {
  LatentBlock::plan_buffers(plan, workspace, rows);
  plan.add_activations(workspace.attended, rows, value_up.local_inputs());
  if (indexer) indexer->plan_buffers(plan, workspace, rows);
}

Rows IndexedLatentAttention::forward(ForwardContext& context, Rows input, Workspace& workspace) const {
  const Absorbed absorbed = absorb(context, input, workspace);
  if (indexer) indexer->choose(context, {input, address_of(input_norm)}, absorbed.query_input, workspace);
  const PagedEntries entries = keys.store(context, absorbed.keys, workspace.pooled);
  if (context.needs_no_outputs()) return context.keep_output_rows({});
  const Rows attended = workspace.attended.rows(input.count, value_up.local_inputs());
  context.rank.run(keys.rotation_of(context, absorbed.queries));
  context.rank.run(SparseAttentionOp{.queries = absorbed.queries,
                                     .entries = entries,
                                     .chosen = chosen_rows(workspace, input.count, most_chosen),
                                     .latent_dim = latent_dim,
                                     .scale = scale,
                                     .output = attended,
                                     .batch = &context.batch});
  return values_of(context, context.has_last_state ? context.keep_output_rows(attended) : attended, workspace);
}

}  // namespace outrider
