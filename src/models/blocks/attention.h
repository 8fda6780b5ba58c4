#pragma once

#include "models/blocks/block.h"
#include "models/layers/paged_attention.h"

namespace outrider {

// Multi-head or grouped-query attention.
struct Attention final : Block {
  std::optional<PagedState> state() const override { return core.state; }
  const Rope* rope() const override { return core.rope.get(); }
  void shard() const override;
  std::vector<Linear> matrices() const override { return {query_key_value, output_projection}; }
  void add_to(PassSize& size) const override;
  void plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const override;
  Rows forward(ForwardContext& context, Rows input, Workspace& workspace) const override;
  void cache(ForwardContext& context, Rows input, Workspace& workspace) const override;
  void project(const ForwardContext& context, Rows inner, bool accumulate, Rows output) const override;

  // For all heads together, where the core's are for each.
  struct WholeNorms {
    Norm query;
    Norm key;
  };

  Linear query_key_value;  // Only the queries if the state is shared, and no values if the keys serve as those.
  bool keys_are_values = false;
  std::optional<WholeNorms> whole_norms;
  bool interleaved = false;  // Whether RoPE pairs neighboring features.
  // Each head has so many between the queries and the keys, whose sigmoids multiply its result.
  int gates = 0;
  PagedAttention core;
  Linear output_projection;

 private:
  struct Heads {
    CacheWriteOp op;
    Rows gates;
  };

  Heads compute_heads(const ForwardContext& context, Rows input, const Norm* norm, Workspace& workspace) const;
  DType attended_type() const { return gates > 0 ? DType::kFloat32 : output_projection.input_type(); }
};

}  // namespace outrider
