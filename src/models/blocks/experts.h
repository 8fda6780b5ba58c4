#pragma once

#include <utility>
#include <vector>

#include "models/blocks/block.h"
#include "models/blocks/feed_forward.h"
#include "models/layers/host_experts.h"

namespace outrider {

struct Router {
  Linear scores;
  int chosen = 0;
  bool renormalize = true;  // Whether the weights of the chosen experts add up to one.
  Gating gating;
  Buffer bias;  // What `gating` points to, if anything.
  Buffer expert_scales;
  std::optional<Norm> norm;      // If it reads the residual through one of its own, rather than the experts' input.
  std::optional<Linear> listed;  // A table of each token's experts, if the scores only weigh them.
};

// A mixture of experts: each row goes through the MLPs that the router chooses for it. A shared expert is a parallel
// FeedForward.
struct Experts final : Block {
  Experts(std::optional<Norm> norm, Router routing, Activation function)
      : router(std::move(routing)), activation(function) {
    input_norm = std::move(norm);
  }

  void shard() const override;
  std::vector<Linear> matrices() const override;
  std::vector<Linear> expert_matrices() const override;
  int chosen_experts() const override { return router.chosen; }
  void add_to(PassSize& size) const override;
  void plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const override;
  Rows forward(ForwardContext& context, Rows input, Workspace& workspace) const override;
  void project(const ForwardContext& context, Rows inner, bool accumulate, Rows output) const override;

  // Experts may work in a narrower space than the router does.
  struct Latent {
    Linear in;
    Linear out;
  };

  Router router;
  std::optional<Latent> latent;
  std::vector<Mlp> mlps;
  Activation activation;

 private:
  int latent_width() const { return latent ? latent->in.outputs() : 0; }
  // Any list follows the scores.
  void mix(const ForwardContext& context, Rows input, Rows scores, bool accumulate, Rows output) const;

  mutable HostExperts on_host_;
};

}  // namespace outrider
