#pragma once

#include <cstdint>
#include <vector>

#include "models/blocks/block.h"

namespace outrider {

// Qwen's per-layer embedding, which reads and adds to all the residual's streams. The n-grams that end in a token are
// hashed into tables, whose rows give a value, and a key for each stream. A stream gets the value as far as it matches
// its key, and a convolution of what it got at earlier positions.
struct NgramEmbedding final : Block {
  std::vector<TensorState> tensors() const override;
  void shard() const override {}
  std::vector<Linear> matrices() const override {
    std::vector all = tables;
    all.push_back(key_value);
    return all;
  }
  void add_to(PassSize& size) const override { size.body.add(key_value); }
  void plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const override;
  Rows forward(ForwardContext& context, Rows input, Workspace& workspace) const override;
  void project(const ForwardContext& context, Rows inner, bool accumulate, Rows output) const override;

  TokenId boundary = 0;  // These are as in HashNgramsOp.
  std::vector<std::uint64_t> multipliers;
  std::vector<int> moduli;
  std::vector<Linear> tables;  // For each modulus.
  Linear key_value;
  int hidden = 0;
  Norm key_norm;  // These have weights for each stream.
  Norm query_norm;
  Norm convolution_norm;
  Buffer convolution;  // These are as in DilatedConvolutionOp.
  int taps = 0;
  int dilation = 1;
  DType input_type = DType::kFloat32;

 private:
  int streams_width() const { return key_value.outputs() - hidden; }
  Rows embed(ForwardContext& context, Workspace& workspace) const;
};

}  // namespace outrider
