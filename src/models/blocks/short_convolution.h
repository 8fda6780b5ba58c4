#pragma once

#include <string>

#include "models/blocks/block.h"
#include "models/layers/convolution.h"

namespace outrider {

// LFM2's: out_proj(C * conv(B * x)), where in_proj gives B, C and x.
struct ShortConvolution final : Block {
  ShortConvolution(WeightLoader& loader, Norm norm, const std::string& prefix, int hidden, int taps, bool bias);

  std::optional<RecurrentState> recurrent_state() const override { return state_; }
  void shard() const override;
  std::vector<Linear> matrices() const override { return {input_projection_, output_projection_}; }
  void plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const override;
  Rows forward(ForwardContext& context, Rows input, Workspace& workspace) const override;
  void project(const ForwardContext& context, Rows inner, bool accumulate, Rows output) const override;

 private:
  RecurrentState state_;
  Linear input_projection_;
  Convolution convolution_;
  Linear output_projection_;
};

}  // namespace outrider
