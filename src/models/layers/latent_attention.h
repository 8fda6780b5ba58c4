#pragma once

#include <optional>
#include <span>

#include "device/scratch.h"
#include "models/layers/linear.h"
#include "models/layers/pass_size.h"

namespace outrider {

// Attention whose keys and values are all linear in one short vector for each token, its latent. They are never made.
// Instead each query is taken into the latents' space, and each head's sum of latents out of it, so the cache holds
// only [latent, rotary key], as one key head that all heads share. Every row goes this way, prompts too, because the
// other order of multiplying would round differently.
//
// The layer's `query_key_value` gives [compressed query, latent, rotary key], or without `query_norm` the last two.
struct LatentAttention {
  int latent_dim() const { return value_up.inputs() / heads; }
  // What the scratch of `expand` takes.
  int floats_per_row() const { return key_up.inputs() + key_up.outputs(); }
  void add_to(PassSize::Weights& weights) const;
  // Gives each rank whole heads, from the queries to the layer's `output`.
  void split(const Linear& output) const;

  // The queries, the keys and how they are rotated, from the call of `query_key_value` that has just run.
  CacheWriteOp expand(Device& device, const Linear::Call& projection, Scratch& scratch) const;
  // Turns each head's sum of latents into its sum of values.
  Rows values_of(Rows attended, std::span<const AdaptedRows> adapted, Scratch& scratch) const;

  int heads = 0;
  std::optional<Norm> query_norm;
  Linear query;  // For each head, the features without a position and then the rotary ones.
  Norm latent_norm;
  Linear key_up;  // Transposed, and so applied to queries. It carries their rotary features.
  Linear value_up;
  bool interleaved = false;  // Whether RoPE pairs neighboring features.
};

}  // namespace outrider
