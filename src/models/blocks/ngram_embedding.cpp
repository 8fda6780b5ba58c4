#include "models/blocks/ngram_embedding.h"

#include "models/layers/cached_keys.h"

namespace outrider {

std::vector<TensorState> NgramEmbedding::tensors() const {
  return {{{.dim = 1, .type = DType::kInt32}, static_cast<int>(multipliers.size())},
          {{.dim = streams_width(), .type = input_type}, (taps - 1) * dilation + 1}};
}

void NgramEmbedding::plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const {
  plan.add_storage(workspace.pooled, rows, static_cast<int>(moduli.size()), DType::kInt32);
  plan.add_activations(workspace.attended, rows, key_value.inputs());
  plan.add_activations(workspace.projected, rows, key_value.outputs());
  plan.add_storage(workspace.latent, rows, streams_width());
}

// The hashes stay on the device, so the tables take them as futures.
Rows NgramEmbedding::embed(ForwardContext& context, Workspace& workspace) const {
  const int rows = context.batch.size();
  const Rows hashes = workspace.pooled.rows(rows, static_cast<int>(moduli.size()), DType::kInt32);
  context.rank.run(HashNgramsOp{context.take_tensor(), boundary, multipliers, moduli, hashes, &context.batch});
  const Rows embedded = workspace.attended.rows(rows, key_value.inputs());
  const int width = embedded.width / hashes.width;
  std::vector<FutureInt> entries(rows);
  for (int table = 0; table < hashes.width; ++table) {
    for (int row = 0; row < rows; ++row) entries[row].future = row * hashes.stride + table;
    tables[table].look_up({.tokens = {entries, hashes.row<int>(0)}, .output = embedded.columns(table * width, width)});
  }
  return embedded;
}

Rows NgramEmbedding::forward(ForwardContext& context, Rows input, Workspace& workspace) const {
  const auto normalize = [&](const Norm& norm, Rows streams, Rows output) {
    position_heads(context.rank, {.input = streams, .head_dim = hidden, .norm_spans_heads = true, .output = output},
                   &norm, context.adapted);
  };
  const Rows projected = workspace.projected.rows(input.count, key_value.outputs());
  const Rows gated = projected.columns(0, input.width);
  const Rows normalized = workspace.latent.rows(input.count, input.width);
  key_value.apply({.input = embed(context, workspace), .output = projected, .adapted = context.adapted});
  normalize(key_norm, gated, gated);
  normalize(query_norm, input, normalized);
  context.rank.run(GateStreamsOp{normalized, gated, projected.columns(input.width, hidden), gated});

  normalize(convolution_norm, gated, normalized);
  const PagedTensor& inputs = context.take_tensor();
  context.rank.run(PagedWriteOp{normalized, inputs, &context.batch});
  context.rank.run(DilatedConvolutionOp{inputs, convolution.get(), taps, dilation, gated, &context.batch});
  return gated;
}

void NgramEmbedding::project(const ForwardContext& context, Rows inner, bool accumulate, Rows output) const {
  context.rank.run(CopyOp{inner, output, accumulate});
}

}  // namespace outrider
