#include "models/layers/forward_context.h"

#include <utility>

#include "models/layers/adaptation.h"

namespace outrider {
namespace {

Rows gather_in_place(Rank& rank, Rows source, FutureInts rows) {
  const Rows kept = source.slice(0, rows.size());
  rank.run(GatherOp{source, rows, kept});
  return kept;
}

}  // namespace

Rows ForwardContext::keep_output_rows(Rows rows) {
  if (batch.layout().outputs_every_row()) return rows;
  is_narrowed = true;
  keep_rows(batch.output_rows());
  return gather_in_place(rank, rows, batch.output_rows());
}

void ForwardContext::keep_rows(FutureInts rows) {
  adapted = select_adapted_rows(adapted, rows.values);
  residual = gather_in_place(rank, residual, rows);
  if (layer_inputs.width > 0) layer_inputs = gather_in_place(rank, layer_inputs, rows);
  if (write_weights.width > 0) write_weights = gather_in_place(rank, write_weights, rows);
}

int ForwardContext::real_rows() const {
  if (!batch.layout().is_padded || is_narrowed) return residual.count;
  const ForwardBatch::Sequence& last = batch.layout().sequences.back();
  return std::min(last.first_row + last.rows, residual.count);
}

const PagedTensor& ForwardContext::take_tensor() { return std::exchange(tensors, tensors.subspan(1)).front(); }

}  // namespace outrider
