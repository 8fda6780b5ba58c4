#pragma once

#include <optional>

#include "models/blocks/block.h"
#include "models/layers/indexer.h"
#include "models/layers/paged_attention.h"

namespace outrider {

// Attention whose keys and values are all linear in one short vector for each token, its latent. They are never made.
// Instead each query is taken into the latents' space, and each head's sum of latents out of it, so the cache holds
// only [latent, rotary key], as one key head that all heads share. Every row goes this way, prompts too, because the
// other order of multiplying would round differently.
struct LatentBlock : Block {
  void shard() const override;
  std::vector<Linear> matrices() const override { return {compression, query, key_up, value_up, output_projection}; }
  void plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const override;
  void project(const ForwardContext& context, Rows inner, bool accumulate, Rows output) const override;

  int heads = 0;
  int latent_dim = 0;
  Linear compression;  // Gives [compressed query, latent, rotary key], or without `query_norm` the last two.
  std::optional<Norm> query_norm;
  Linear query;  // For each head, the features without a position and then the rotary ones.
  Norm latent_norm;
  Linear key_up;  // Transposed, and so applied to queries. It carries their rotary features.
  Linear value_up;
  Linear output_projection;

 protected:
  // Not yet rotated.
  struct Absorbed {
    Linear::Call query_input;
    Rows queries;
    Rows keys;
  };

  Absorbed absorb(const ForwardContext& context, Rows input, Workspace& workspace) const;
  Rows values_of(const ForwardContext& context, Rows attended, Workspace& workspace) const;
};

struct LatentAttention final : LatentBlock {
  std::optional<PagedState> state() const override { return core.state; }
  const Rope* rope() const override { return core.rope.get(); }
  void add_to(PassSize& size) const override;
  Rows forward(ForwardContext& context, Rows input, Workspace& workspace) const override;

  bool interleaved = false;  // Whether RoPE pairs neighboring features.
  PagedAttention core;
};

// A row attends only to the tokens that an indexer has chosen for it.
struct IndexedLatentAttention final : LatentBlock {
  std::vector<TensorState> tensors() const override;
  const Rope* rope() const override { return rotary.get(); }
  void shard() const override;
  std::vector<Linear> matrices() const override {
    return indexer ? indexer->with_own(LatentBlock::matrices()) : LatentBlock::matrices();
  }
  bool follows_previous_layer() const override { return !indexer; }
  void add_to(PassSize& size) const override;
  void plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const override;
  Rows forward(ForwardContext& context, Rows input, Workspace& workspace) const override;

  std::shared_ptr<const Rope> rotary;
  CachedKeys keys;
  float scale = 1;
  std::optional<Indexer> indexer;  // Without one, it shares the choices of the last block that has one.
  int most_chosen = 0;
};

}  // namespace outrider
