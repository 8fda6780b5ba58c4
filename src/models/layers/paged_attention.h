#pragma once

#include <memory>
#include <optional>

#include "models/layers/forward_context.h"
#include "models/layers/pass_size.h"
#include "models/layers/rope.h"

namespace outrider {

// Of a decoder's layer in which an image's tokens all see each other.
inline constexpr Sight kSightOfImages{.is_causal = false, .extends_window = true};

// What lies between an attention block's projections: it caches the rows' keys and values, and attends to the cache.
struct PagedAttention {
  int value_dim() const { return state.latent_dim > 0 ? state.latent_dim : state.heads.head_dim; }
  // The features of the queries, and of the keys, that this rank has.
  parallel::HeadShard shard_on(const Rank& rank) const {
    return parallel::shard_heads(state.heads, rank.index(), rank.count());
  }
  int output_width(const Rank& rank) const { return shard_on(rank).queries.count / state.heads.head_dim * value_dim(); }
  void add_to(PassSize& size) const;
  // `heads` has the queries, keys and values, and says which features are rotated.
  void store(const ForwardContext& context, const CacheWriteOp& heads) const;
  // Stores them too. The result is narrowed with the context, and so may be empty. With `gates` it is multiplied by
  // their sigmoids, and must be float32.
  Rows attend(ForwardContext& context, const CacheWriteOp& heads, Scratch& scratch, DType type, Rows gates = {}) const;

  PagedState state;
  float scale = 1;
  std::shared_ptr<const Rope> rope;  // May be null.
  std::optional<Norm> query_norm;
  std::optional<Norm> key_norm;
  std::optional<NormOp> value_norm;  // Without weights.
  // As in ScaleQueriesOp, unless the first is zero.
  float query_beta = 0;
  int query_period = 1;
  float cap = 0;  // Zero is none.
  Buffer sinks;   // For each head, or null.
  Sight sight;
};

}  // namespace outrider
