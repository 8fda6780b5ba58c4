#pragma once

#include <utility>

#include "models/blocks/experts.h"
#include "models/blocks/feed_forward.h"

namespace outrider {

// The sum of two branches, each after its own `output_norm`. Unlike parallel blocks, they join the residual as one, so
// their sum can be normalized too.
struct MlpBesideExperts final : Block {
  MlpBesideExperts(FeedForward dense, Experts routed) : mlp(std::move(dense)), experts(std::move(routed)) {}

  void shard() const override;
  std::vector<Linear> matrices() const override;
  std::vector<Linear> expert_matrices() const override { return experts.expert_matrices(); }
  int chosen_experts() const override { return experts.chosen_experts(); }
  void add_to(PassSize& size) const override;
  void plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const override;
  Rows forward(ForwardContext& context, Rows input, Workspace& workspace) const override;
  void project(const ForwardContext& context, Rows inner, bool accumulate, Rows output) const override;

  FeedForward mlp;
  Experts experts;
};

}  // namespace outrider
