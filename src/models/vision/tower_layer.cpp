#include "models/vision/tower_layer.h"

namespace outrider {
namespace {

int width_of(std::span<const ClippedLinear> matrices) {
  int width = 0;
  for (const ClippedLinear& matrix : matrices) width += matrix.linear.local_outputs();
  return width;
}

// Their products lie side by side.
Rows apply_all(std::span<const ClippedLinear> matrices, Linear::Call call, Workspace& workspace, DType type) {
  const Rows products = workspace.projected.rows(call.input.count, width_of(matrices), type);
  for (int column = 0; const ClippedLinear& matrix : matrices) {
    call.output = products.columns(column, matrix.linear.local_outputs());
    matrix.apply(call, workspace.latent);
    column += call.output.width;
  }
  return products;
}

void add_product(const ForwardContext& context, const ClippedLinear& matrix, const std::optional<Norm>& norm,
                 Rows input, Workspace& workspace) {
  const Rows residual = context.residual;
  const Rows output = norm ? workspace.pooled.rows(residual.count, residual.width) : residual;
  matrix.apply({.input = input, .accumulate = !norm, .output = output, .adapted = context.adapted}, workspace.latent);
  if (!norm) return;
  norm->apply(context.rank, output, output, context.adapted);
  context.rank.run(CopyOp{output, residual, true});
}

}  // namespace

void ClippedLinear::apply(Linear::Call call, Scratch& clamped) const {
  if (!limits) return linear.apply(call);
  Rank& rank = linear.rank();
  const Rows input = clamped.rows(call.input.count, call.input.width);
  if (call.norm != nullptr) call.norm->apply(rank, call.input, input, call.adapted);
  rank.run(ClampOp{call.norm != nullptr ? input : call.input, limits->first.least, limits->first.most, input});
  linear.apply({.input = input, .output = call.output, .adapted = call.adapted});
  rank.run(ClampOp{call.output, limits->second.least, limits->second.most, call.output});
}

// Separate queries, keys and values are assembled on every rank, which then takes its own heads.
void TowerLayer::shard() const {
  if (query_key_value.size() == 1) query_key_value.front().linear.split({Split::Kind::kOutputs, core.state.heads});
  output_projection.linear.split({Split::Kind::kInputs, core.state.heads});
  for (const ClippedLinear& matrix : up) matrix.linear.split({Split::Kind::kOutputs});
  down.linear.split({Split::Kind::kInputs});
}

void TowerLayer::add_to(PassSize& first_half, PassSize& second_half) const {
  for (const ClippedLinear& matrix : query_key_value) first_half.body.add(matrix.linear);
  for (const ClippedLinear& matrix : up) second_half.body.add(matrix.linear);
  second_half.body.add(output_projection.linear);
  second_half.body.add(down.linear);
  core.add_to(second_half);
}

void TowerLayer::plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const {
  const int hidden = down.linear.outputs();
  plan.add_activations(workspace.projected, rows, std::max(width_of(query_key_value), width_of(up)));
  plan.add_activations(workspace.attended, rows, output_projection.linear.local_inputs());
  if (mlp_output_norm) plan.add_activations(workspace.pooled, rows, hidden);
  if (down.limits)
    plan.add_activations(workspace.latent, rows,
                         std::max({hidden, down.linear.local_inputs(), output_projection.linear.local_inputs()}));
  down.linear.plan_exchange(plan, rows, std::max(hidden * down.linear.rank().count(), core.state.heads.query_width()));
}

void TowerLayer::cache_keys(const ForwardContext& context, Workspace& workspace, Rows queries) const {
  const Rows products =
      apply_all(query_key_value, {.input = context.residual, .norm = &attention_norm, .adapted = context.adapted},
                workspace, DType::kFloat32);
  const parallel::HeadShard own = core.shard_on(context.rank);
  const bool has_all = query_key_value.size() > 1;
  const int first_key = has_all ? core.state.heads.query_width() + own.keys.first : own.queries.count;
  const int first_value = first_key + (has_all ? core.state.heads.key_width() : own.keys.count);
  const CacheWriteOp heads{.queries = products.columns(has_all ? own.queries.first : 0, own.queries.count),
                           .keys = products.columns(first_key, own.keys.count),
                           .values = products.columns(first_value, own.keys.count)};
  core.store(context, heads);
  context.rank.run(CopyOp{heads.queries, queries});
}

void TowerLayer::attend(const ForwardContext& context, Workspace& workspace, Rows queries) const {
  const Rows attended = workspace.attended.rows(queries.count, queries.width, type_for(output_projection));
  if (context.state.cache != nullptr) {
    context.rank.run(AttentionOp{.queries = queries,
                                 .cache = context.state.cache,
                                 .scale = core.scale,
                                 .output = attended,
                                 .batch = &context.batch,
                                 .sight = {.is_causal = false}});
  }
  add_product(context, output_projection, attention_output_norm, attended, workspace);

  const Rows products = apply_all(
      up, {.input = context.residual, .norm = &mlp_norm, .activation = activation, .adapted = context.adapted},
      workspace, type_for(down));
  const int width = down.linear.local_inputs();
  const Rows inner = products.columns(products.width - width, width);
  if (up.size() > 1) context.rank.run(MultiplyOp{inner, products.columns(0, width), activation, false, inner});
  add_product(context, down, mlp_output_norm, inner, workspace);
}

}  // namespace outrider
