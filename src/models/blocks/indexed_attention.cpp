#include "models/blocks/indexed_attention.h"

#include <utility>

namespace outrider {

std::vector<TensorState> IndexedAttention::tensors() const {
  std::vector<TensorState> states;
  indexer.keys.add_states(states);
  const HeadShape& heads = dense.core.state.heads;
  const int most_kv_heads = divide_up(heads.kv_heads, dense.query_key_value.rank().count());
  states.push_back({{.vectors = 2 * most_kv_heads, .dim = heads.head_dim, .type = cache_type}});
  return states;
}

void IndexedAttention::shard() const {
  dense.shard();
  indexer.shard();
}

void IndexedAttention::add_to(PassSize& size) const {
  Block::add_to(size);
  size.body.operations_per_row += 4.0 * dense.core.state.heads.query_width() * indexer.most * indexer.keys.ratio();
  indexer.add_to(size);
}

void IndexedAttention::plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const {
  dense.plan_buffers(plan, workspace, rows);
  indexer.plan_buffers(plan, workspace, rows);
}

Rows IndexedAttention::forward(ForwardContext& context, Rows input, Workspace& workspace) const {
  const PagedAttention& core = dense.core;
  const Linear::Call call{.input = input,
                          .norm = address_of(input_norm),
                          .output = workspace.projected.rows(input.count, dense.query_key_value.local_outputs()),
                          .adapted = context.adapted};
  dense.query_key_value.apply(call);
  const Rows chosen = indexer.choose(context, call, {}, workspace);
  const int head_dim = core.state.heads.head_dim;
  const int key_width = core.shard_on(context.rank).keys.count;
  const Rows queries = call.output.columns(0, core.shard_on(context.rank).queries.count);
  const Rows gates = call.output.columns(queries.width, queries.width);
  const Rows cached = call.output.columns(2 * queries.width, 2 * key_width);
  for (const auto& [heads, norm] :
       {std::pair(queries, &core.query_norm), {cached.columns(0, key_width), &core.key_norm}}) {
    position_heads(context.rank, {.input = heads, .head_dim = head_dim, .rotation = context.rotation, .output = heads},
                   address_of(*norm), context.adapted);
  }
  const PagedTensor& tensor = context.take_tensor();
  context.rank.run(PagedWriteOp{cached, tensor, &context.batch});
  if (context.needs_no_outputs()) return context.keep_output_rows({});

  const Rows attended = workspace.attended.rows(input.count, queries.width);
  context.rank.run(SparseAttentionOp{.queries = queries,
                                     .entries = {tensor},
                                     .chosen = chosen,
                                     .run = indexer.keys.ratio(),
                                     .kv_heads = key_width / head_dim,
                                     .scale = core.scale,
                                     .output = attended,
                                     .batch = &context.batch});
  context.rank.run(MultiplyOp{attended, gates, Activation::kSigmoid, false, attended});
  return context.has_last_state ? context.keep_output_rows(attended) : attended;
}

}  // namespace outrider
