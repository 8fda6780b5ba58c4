#include "models/layers/hyper_connection.h"

#include "models/layers/cached_keys.h"

namespace outrider {

void HyperConnection::write(const ForwardContext& context, Rows branch) const {
  const Rows weights = context.write_weights;
  context.rank.run(WriteStreamsOp{context.residual, branch, weights.columns(0, streams),
                                  weights.columns(streams, weights.width - streams)});
}

HyperConnection::Reading ManifoldConnection::read(Rank& rank, Rows residual, std::span<const AdaptedRows> adapted,
                                                  Rows scratch) const {
  const Rows input = scratch.columns(0, residual.width / streams);
  const Rows weights = scratch.columns(input.width, projection.outputs());
  projection.apply({.input = residual, .norm = &norm, .output = weights, .adapted = adapted});
  rank.run(WeighStreamsOp{weights, scales.get(), biases.get(), streams, iterations, epsilon});
  rank.run(ReadStreamsOp{.streams = residual, .weights = weights.columns(0, streams), .output = input});
  return {input, weights.columns(streams, weights.width - streams)};
}

HyperConnection::Reading GatedConnection::read(Rank& rank, Rows residual, std::span<const AdaptedRows> adapted,
                                               Rows scratch) const {
  const Rows normalized = scratch.columns(0, residual.width);
  const Rows weights = scratch.columns(residual.width, residual.width);
  const Rows input = scratch.columns(2 * residual.width, residual.width / streams);
  const Rows projected = scratch.columns(2 * residual.width + input.width, down.outputs());
  const Rows inner = projected.columns(0, up.inputs());
  position_heads(rank, {.input = residual, .head_dim = input.width, .norm_spans_heads = true, .output = normalized},
                 &norm, adapted);
  down.apply({.input = normalized, .output = projected, .adapted = adapted});
  share.apply(rank, projected, false, projected);
  rank.run(MultiplyOp{inner, inner, Activation::kSigmoid, false, inner});  // SiLU.
  up.apply({.input = inner, .output = weights, .adapted = adapted});
  rank.run(ReadStreamsOp{normalized, weights, Activation::kSigmoid, 1 / static_cast<float>(streams), input});
  return {input, projected.columns(inner.width, projected.width - inner.width)};
}

}  // namespace outrider
