#pragma once

#include <optional>
#include <span>
#include <vector>

#include "device/scratch.h"
#include "models/layers/latent_attention.h"
#include "models/layers/linear.h"
#include "models/layers/pass_size.h"

namespace outrider {

// down(activation(up(input)))
struct Mlp {
  Linear up;
  Linear down;
};

// Sends each row to some of a layer's MLPs, which are then its experts.
struct Router {
  Linear scores;
  int chosen = 0;
  bool renormalize = true;  // Whether the shares of the chosen experts add up to one.
  Gating gating;
  Buffer bias;  // What `gating` points to, if anything.
};

// residual += attention(norm(residual)), then residual += mlp(norm(residual)).
struct DecoderLayer {
  std::optional<Norm> attention_norm;
  Linear query_key_value;
  std::optional<LatentAttention> latent;  // In all of a stack's layers, or in none.
  std::optional<Norm> query_norm;
  std::optional<Norm> key_norm;
  int rope = 0;  // Which of the stack's.
  float attention_scale = 1;
  float attention_cap = 0;  // Zero is none.
  Buffer sinks;             // For each head, or null.
  int window = 0;           // Zero is unlimited.
  Linear attention_output;
  std::optional<Norm> attention_output_norm;

  bool parallel = false;  // Whether the MLP reads the residual as it was before attention. Not with a router.
  Norm mlp_norm;
  std::optional<Router> router;
  std::vector<Mlp> mlps;             // One, unless there is a router.
  std::optional<Mlp> shared_expert;  // With a router: one that every row goes to.
  Activation activation = Activation::kNone;
  std::optional<Norm> mlp_output_norm;

  // Gives each rank whole heads and its own part of every MLP, so that the ranks seldom need to meet.
  void split_among_ranks(const HeadShape& heads) const;
  void add_to(PassSize& size) const;
  // The routed experts' results for `residual`, which may also be the output.
  void mix_experts(Device& device, Rows residual, bool accumulate, Rows output, std::span<const AdaptedRows> adapted,
                   Scratch& scratch) const;
};

}  // namespace outrider
