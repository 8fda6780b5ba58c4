#pragma once

#include <optional>

#include "models/layers/forward_context.h"

namespace outrider {

// Joins a block to a residual of several streams, by weights that it computes from them. One that only reads joins the
// streams to the model's head. Every rank does all of it.
struct HyperConnection {
  struct Reading {
    Rows input;          // As wide as one stream.
    Rows write_weights;  // The gates of a WriteStreamsOp, and then any mixing.
  };

  virtual ~HyperConnection() = default;

  virtual std::vector<Linear> matrices() const = 0;
  virtual int scratch_width() const = 0;
  // The results lie in `scratch`.
  virtual Reading read(Rank& rank, Rows residual, std::span<const AdaptedRows> adapted, Rows scratch) const = 0;

  void write(const ForwardContext& context, Rows branch) const;

  int streams = 0;
};

// DeepSeek's manifold-constrained hyper-connection, which also mixes the streams.
struct ManifoldConnection final : HyperConnection {
  std::vector<Linear> matrices() const override { return {projection}; }
  int scratch_width() const override { return projection.inputs() / streams + projection.outputs(); }
  Reading read(Rank& rank, Rows residual, std::span<const AdaptedRows> adapted, Rows scratch) const override;

  Norm norm;  // Over all streams, without weights.
  Linear projection;
  Buffer scales;  // These are as in WeighStreamsOp.
  Buffer biases;
  int iterations = 0;
  float epsilon = 0;
};

// Qwen's gated residual, which normalizes each stream, and weighs each of its features.
struct GatedConnection final : HyperConnection {
  std::vector<Linear> matrices() const override { return {down, up}; }
  int scratch_width() const override { return up.outputs() / streams + 2 * up.outputs() + down.outputs(); }
  Reading read(Rank& rank, Rows residual, std::span<const AdaptedRows> adapted, Rows scratch) const override;

  Norm norm;
  Linear down;  // Gives the inputs of `up`, and then any gates for writing.
  Linear up;
  Scale share;  // One over the streams.
};

}  // namespace outrider
