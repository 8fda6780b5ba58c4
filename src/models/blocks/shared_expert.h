#pragma once

#include <utility>

#include "models/blocks/feed_forward.h"

namespace outrider {

// Qwen's: an MLP beside the experts, whose result is multiplied by the sigmoid of one number.
struct GatedSharedExpert final : Block {
  GatedSharedExpert(std::optional<Norm> norm, Mlp matrices, Linear scorer, Activation function)
      : mlp(std::move(matrices)), gate(std::move(scorer)), activation(function) {
    input_norm = std::move(norm);
    is_parallel = true;
  }

  void shard() const override;
  std::vector<Linear> matrices() const override { return {mlp.up, mlp.down, gate}; }
  void plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const override;
  Rows forward(ForwardContext& context, Rows input, Workspace& workspace) const override;
  void project(const ForwardContext& context, Rows inner, bool accumulate, Rows output) const override;

  Mlp mlp;
  Linear gate;
  Activation activation;
};

}  // namespace outrider
