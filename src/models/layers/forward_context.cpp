#include "models/layers/forward_context.h"

#include <utility>

#include "models/layers/adaptation.h"

namespace outrider {

Rows ForwardContext::keep_output_rows(Rows rows) {
  if (batch.layout().outputs_every_row()) return rows;
  const FutureInts outputs = batch.output_rows();
  const auto keep = [&](Rows source) {
    const Rows kept = source.slice(0, outputs.size());
    rank.run(GatherOp{source, outputs, kept});
    return kept;
  };
  adapted = select_adapted_rows(adapted, outputs.values);
  residual = keep(residual);
  if (write_weights.width > 0) write_weights = keep(write_weights);
  is_narrowed = true;
  return keep(rows);
}

const PagedTensor& ForwardContext::take_tensor() { return std::exchange(tensors, tensors.subspan(1)).front(); }

}  // namespace outrider
