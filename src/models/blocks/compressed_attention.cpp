#include "models/blocks/compressed_attention.h"

#include <cmath>

namespace outrider {

std::vector<TensorState> CompressedAttention::tensors() const {
  std::vector<TensorState> states;
  if (indexer) indexer->keys.add_states(states);
  if (compressor) compressor->keys.add_states(states);
  recent.add_states(states);
  return states;
}

void CompressedAttention::shard() const {
  query.split({.kind = Split::Kind::kOutputs, .head_dim = query.outputs() / groups});
  group_projection.split({Split::Kind::kOutputs});
  output_projection.split({.kind = Split::Kind::kInputs, .head_dim = output_projection.inputs() / groups});
  if (indexer) indexer->shard();
}

std::vector<Linear> CompressedAttention::matrices() const {
  std::vector all{compression, query, group_projection, output_projection};
  if (compressor) all.push_back(compressor->projection);
  return indexer ? indexer->with_own(all) : all;
}

void CompressedAttention::add_to(PassSize& size) const {
  Block::add_to(size);
  const double operations_per_key = 4.0 * query.outputs();
  size.body.operations_per_row += operations_per_key * (recent.window + (indexer ? indexer->most : 0));
  if (indexer) {
    indexer->add_to(size);
  } else if (compressor) {
    size.operations_per_pair += operations_per_key / compressor->keys.ratio();
    size.cache_bytes_per_token += compressor->keys.bytes_per_token();
  }
}

void CompressedAttention::plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const {
  plan.add_activations(workspace.projected, rows, projected_width());
  plan.add_activations(workspace.latent, rows, query.local_outputs());
  plan.add_activations(workspace.attended, rows, query.local_outputs());
  plan.add_activations(workspace.latent, rows, group_projection.local_outputs());
  if (compressor) compressor->keys.plan_buffers(plan, workspace.pooled, rows);
  if (indexer) indexer->plan_buffers(plan, workspace, rows);
}

Rows CompressedAttention::forward(ForwardContext& context, Rows input, Workspace& workspace) const {
  Rank& rank = context.rank;
  const Rows projected = workspace.projected.rows(input.count, projected_width());
  Linear::Call call{.input = input,
                    .norm = address_of(input_norm),
                    .output = projected.columns(0, compression.outputs()),
                    .adapted = context.adapted};
  compression.apply(call);
  const Linear::Call query_call{.input = projected.columns(0, query.inputs()),
                                .norm = &query_norm,
                                .output = workspace.latent.rows(input.count, query.local_outputs()),
                                .adapted = context.adapted};
  const int heads_each = query.outputs() / recent.dim / groups;
  const std::ptrdiff_t first_group = parallel::shard_of(groups, rank.index(), rank.count()).first;
  SparseAttentionOp op{.queries = query_call.output,
                       .window = recent.window,
                       .latent_dim = recent.dim,
                       .scale = 1 / std::sqrt(static_cast<float>(recent.dim)),
                       .sinks = sinks.get() + first_group * heads_each,
                       .batch = &context.batch};
  if (indexer) op.chosen = indexer->choose(context, call, query_call, workspace);
  if (compressor) {
    call.output = projected.columns(compression.outputs(), compressor->projection.outputs());
    compressor->projection.apply(call);
    op.entries = compressor->keys.store(context, call.output, workspace.pooled);
  }
  op.recent = recent.store(context, projected.columns(query.inputs(), recent.dim), workspace.pooled).tensor;
  if (context.needs_no_outputs()) return context.keep_output_rows({});

  query.apply(query_call);
  position_heads(rank, recent.rotation_of(context, op.queries), &head_norm, {});
  op.output = workspace.attended.rows(input.count, op.queries.width);
  rank.run(op);
  // The values were rotated with the keys, so this leaves them turned by their distance from the row.
  PositionHeadsOp back = recent.rotation_of(context, op.output);
  back.turns_back = true;
  rank.run(back);

  const Rows attended = context.has_last_state ? context.keep_output_rows(op.output) : op.output;
  const Rows narrowed = workspace.latent.rows(attended.count, group_projection.local_outputs());
  group_projection.apply({.input = attended, .output = narrowed, .adapted = context.adapted});
  return narrowed;
}

void CompressedAttention::project(const ForwardContext& context, Rows inner, bool accumulate, Rows output) const {
  output_projection.apply({.input = inner, .accumulate = accumulate, .output = output, .adapted = context.adapted});
}

}  // namespace outrider
