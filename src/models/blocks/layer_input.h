#pragma once

#include "models/blocks/block.h"
#include "models/layers/image_rows.h"

namespace outrider {

// Gives each layer a short vector for each row, which follows from the row's token alone:
//
//   (norm(the layer's part of projection(embedding)) + its part of table[token] * sqrt(width)) / sqrt(2)
class LayerInputs {
 public:
  // The rows of images look up `padding`.
  LayerInputs(Linear table, Linear projection, Norm norm, int width, TokenId padding);

  void add_to(PassSize& size) const { size.body.add(projection_); }
  void plan_buffers(BufferPlan& plan, int rows);
  // Where those of a pass lie.
  Rows rows(int count);
  // The layers' parts lie side by side, until the next call.
  Rows compute(FutureInts tokens, Rows embedded, std::span<const ImageRun> images,
               std::span<const AdaptedRows> adapted);

 private:
  Linear table_;
  Linear projection_;
  Norm norm_;
  int width_;
  TokenId padding_;
  Scale scale_;
  Scratch inputs_;
  Scratch addends_;
};

// projection(activation(gate(residual)) * the layer's part of the LayerInputs)
struct LayerInput final : Block {
  void shard() const override;
  std::vector<Linear> matrices() const override { return {gate, projection}; }
  void plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const override;
  Rows forward(ForwardContext& context, Rows input, Workspace& workspace) const override;
  void project(const ForwardContext& context, Rows inner, bool accumulate, Rows output) const override;

  int layer = 0;
  Linear gate;
  Activation activation = Activation::kNone;
  Linear projection;
};

}  // namespace outrider
