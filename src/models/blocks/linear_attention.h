#pragma once

#include <limits>
#include <string>

#include "models/blocks/block.h"
#include "models/layers/convolution.h"

namespace outrider {

// Gated DeltaNet or Mamba-2, whose C, B and x are queries, keys and values by other names. Each head keeps a matrix,
// which decays and is written to by every token.
struct LinearAttention final : Block {
  enum class Rule : std::uint8_t { kGatedDelta, kMamba2 };

  struct Description {
    Rule rule = Rule::kGatedDelta;
    RecurrentShape shape;  // Without its channels.
    std::string prefix;    // Of conv1d, A_log, dt_bias, D, norm and out_proj.
    // Their outputs are the queries, keys, values, gates, any strengths, and the steps.
    std::vector<Module> projections;
    int hidden = 0;
    float epsilon = 0;
    Activation activation = Activation::kSilu;
    Activation gate_activation = Activation::kSilu;
    bool convolution_bias = false;
    bool output_bias = false;
    float least_step = 0;
    float most_step = std::numeric_limits<float>::infinity();
  };

  LinearAttention(WeightLoader& loader, std::optional<Norm> norm, Description described);

  std::optional<RecurrentState> recurrent_state() const override { return state_; }
  void shard() const override;
  std::vector<Linear> matrices() const override { return {input_projection_, output_projection_}; }
  void add_to(PassSize& size) const override;
  void plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const override;
  Rows forward(ForwardContext& context, Rows input, Workspace& workspace) const override;
  void project(const ForwardContext& context, Rows inner, bool accumulate, Rows output) const override;

 private:
  bool is_delta() const { return description_.rule == Rule::kGatedDelta; }
  int norm_group() const;
  Convolution load_convolution(WeightLoader& loader) const;
  Buffer load_parameters(WeightLoader& loader) const;

  Description description_;
  RecurrentState state_;
  Linear input_projection_;
  Convolution convolution_;
  Buffer parameters_;
  Norm gated_norm_;
  Linear output_projection_;
};

// Throws Error, naming `keys`, unless a model can have such heads.
void check_heads(const RecurrentShape& shape, const std::string& origin, std::string_view keys);

}  // namespace outrider
