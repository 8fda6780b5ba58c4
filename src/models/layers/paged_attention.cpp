#include "models/layers/paged_attention.h"

#include "models/layers/adaptation.h"

namespace outrider {
namespace {

std::optional<NormOp> op_of(const std::optional<Norm>& norm, const Adaptation* adaptation) {
  return norm ? std::optional(adapted_norm(&*norm, adaptation)->op()) : std::nullopt;
}

// A draft that reads its model's cache may have fewer heads, and so none on a rank that has keys.
bool has_heads(const CachePlace& place, const CacheWriteOp& heads) {
  return place.cache != nullptr && heads.queries.width > 0;
}

}  // namespace

void PagedAttention::add_to(PassSize& size) const {
  size.operations_per_pair += 2.0 * state.heads.heads * (state.heads.head_dim + value_dim());
}

void PagedAttention::store(const ForwardContext& context, const CacheWriteOp& heads) const {
  const CachePlace& place = context.state;
  const auto has_own_norms = [&](const Adaptation* adaptation) { return query_norm && !adaptation->norms.empty(); };
  const auto write = [&](int first, int count, const Adaptation* adaptation) {
    context.rank.run(CacheWriteOp{.queries = heads.queries.slice(first, count),
                                  .keys = heads.keys.slice(first, count),
                                  .values = heads.values.slice(first, count),
                                  .query_norm = op_of(query_norm, adaptation),
                                  .key_norm = op_of(key_norm, adaptation),
                                  .rotation = context.rotation.slice(first, count),
                                  .cache = place.cache,
                                  .layer = place.layer,
                                  .first_row = first,
                                  .first_rotated = heads.first_rotated,
                                  .interleaved = heads.interleaved,
                                  .batch = &context.batch,
                                  .group = place.group,
                                  .value_norm = value_norm});
  };
  if (has_heads(place, heads)) split_rows(heads.queries.count, context.adapted, has_own_norms, write);
}

Rows PagedAttention::attend(ForwardContext& context, const CacheWriteOp& heads, Scratch& scratch, DType type,
                            Rows gates) const {
  const CachePlace& place = context.state;
  store(context, heads);
  if (context.needs_no_outputs()) return context.keep_output_rows({});
  const Rows attended = scratch.rows(heads.queries.count, output_width(context.rank), type);
  const float* own_sinks = sinks ? sinks.get() + shard_on(context.rank).queries.first / state.heads.head_dim : nullptr;
  if (has_heads(place, heads)) {
    if (query_beta != 0)
      context.rank.run(ScaleQueriesOp{context.batch.positions(), query_beta, query_period, heads.queries});
    context.rank.run(AttentionOp{heads.queries, place.cache, place.layer, scale, state.window, attended, cap, own_sinks,
                                 &context.batch, place.group, sight});
  }
  if (!gates.is_empty()) context.rank.run(MultiplyOp{attended, gates, Activation::kSigmoid, false, attended});
  return context.has_last_state ? context.keep_output_rows(attended) : attended;
}

}  // namespace outrider
