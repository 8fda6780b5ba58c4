#include "models/layers/cached_keys.h"

#include "models/layers/adaptation.h"

namespace outrider {

void position_heads(Rank& rank, const PositionHeadsOp& op, const Norm* norm, std::span<const AdaptedRows> adapted) {
  split_rows(
      op.input.count, adapted, [&](const Adaptation* adaptation) { return adapted_norm(norm, adaptation) != norm; },
      [&](int first, int count, const Adaptation* adaptation) {
        PositionHeadsOp own = op;
        for (Rows* rows : {&own.input, &own.rotation, &own.output}) *rows = rows->slice(first, count);
        if (norm != nullptr) own.norm = adapted_norm(norm, adaptation)->op();
        rank.run(own);
      });
}

PagedTensor CachedKeys::shape() const {
  const PagedTensor tensor{.dim = dim, .ratio = ratio(), .type = type};
  if (!pool || !tensor.is_coded()) return tensor;
  // A small piece would spend on its scale what 8 bits save.
  const PagedTensor wider{.dim = dim, .ratio = ratio(), .type = pool->token_type};
  return tensor.piece_bytes() < wider.piece_bytes() ? tensor : wider;
}

void CachedKeys::add_states(std::vector<TensorState>& states) const {
  if (pool) {
    states.push_back({{.vectors = pool->vectors, .dim = dim, .type = pool->token_type},
                      PoolOp::window(pool->ratio, pool->vectors == 4)});
  }
  states.push_back({shape(), window});
}

void CachedKeys::plan_buffers(BufferPlan& plan, Scratch& scratch, int rows) const {
  if (pool) plan.add_storage(scratch, rows, dim + pool->rope->width());
}

PositionHeadsOp CachedKeys::rotation_of(const ForwardContext& context, Rows heads) const {
  return {.input = heads,
          .head_dim = dim,
          .rotation = context.rotation,
          .first_rotated = first_rotated,
          .interleaved = interleaved,
          .output = heads};
}

PagedEntries CachedKeys::store(ForwardContext& context, Rows tokens, Scratch& scratch) const {
  PositionHeadsOp keys = rotation_of(context, tokens);
  if (pool) {
    const Rows both = scratch.rows(tokens.count, dim + pool->rope->width());
    keys.input = keys.output = both.columns(0, dim);
    keys.rotation = both.columns(dim, pool->rope->width());
    const PagedTensor& recent = context.take_tensor();
    context.rank.run(PagedWriteOp{tokens, recent, &context.batch});
    context.rank.run(PoolOp{recent, pool->ratio, pool->score_bias.get(), keys.input, &context.batch});
    context.rank.run(RotationOp{context.batch.positions(), pool->frequencies.get(), pool->rope->amplitude(),
                                keys.rotation, pool->ratio});
  }
  position_heads(context.rank, keys, address_of(norm), context.adapted);
  const PagedTensor& tensor = context.take_tensor();
  context.rank.run(PagedWriteOp{keys.output, tensor, &context.batch});
  return {tensor, keys.output};
}

}  // namespace outrider
