#pragma once

#include "models/blocks/block.h"
#include "models/layers/paged_attention.h"

namespace outrider {

// A matrix whose inputs and outputs may be clamped, as quantization-aware training has left them.
struct ClippedLinear {
  struct Limits {
    float least = 0;
    float most = 0;
  };

  // With limits, it needs room for its inputs, takes no activation and does not accumulate.
  void apply(Linear::Call call, Scratch& clamped) const;

  Linear linear;
  std::optional<std::pair<Limits, Limits>> limits;
};

// A vision transformer's layer. Every patch sees every other, so the layer is run in two halves: all patches must have
// had the first before any has the second. Either half may take the patches in any slices.
struct TowerLayer {
  void shard() const;
  void add_to(PassSize& first_half, PassSize& second_half) const;
  void plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const;
  void cache_keys(const ForwardContext& context, Workspace& workspace, Rows queries) const;
  void attend(const ForwardContext& context, Workspace& workspace, Rows queries) const;

  Norm attention_norm;
  std::vector<ClippedLinear> query_key_value;  // One matrix, or three if they have limits.
  PagedAttention core;
  ClippedLinear output_projection;
  Norm mlp_norm;
  std::vector<ClippedLinear> up;  // One matrix, or the gate and its values if they have limits.
  Activation activation = Activation::kNone;
  ClippedLinear down;
  // Limits need these.
  std::optional<Norm> attention_output_norm;
  std::optional<Norm> mlp_output_norm;

 private:
  DType type_for(const ClippedLinear& reader) const {
    return reader.limits ? DType::kFloat32 : reader.linear.input_type();
  }
};

}  // namespace outrider
