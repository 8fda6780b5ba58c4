#include "models/layers/hyper_connection.h"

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

}  // namespace outrider
