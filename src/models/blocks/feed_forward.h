#pragma once

#include <utility>

#include "models/blocks/block.h"

namespace outrider {

// down(activation(up(input)))
struct Mlp {
  // Each rank has some of the inner features.
  void shard() const;

  Linear up;
  Linear down;
};

// An MLP that every row goes through.
struct FeedForward final : Block {
  FeedForward(std::optional<Norm> norm, Mlp matrices, Activation function)
      : mlp(std::move(matrices)), activation(function) {
    input_norm = std::move(norm);
  }

  void shard() const override { mlp.shard(); }
  std::vector<Linear> matrices() const override { return {mlp.up, mlp.down}; }
  void plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const override;
  Rows forward(ForwardContext& context, Rows input, Workspace& workspace) const override;
  void project(const ForwardContext& context, Rows inner, bool accumulate, Rows output) const override;

  Mlp mlp;
  Activation activation;
};

}  // namespace outrider
