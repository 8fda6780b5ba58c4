#include "models/layers/forward_context.h"

#include "models/layers/adaptation.h"

namespace outrider {

Rows ForwardContext::keep_output_rows(Rows rows) {
  const std::span<const int> outputs = state.plan->output_rows;
  const auto keep = [&](Rows source) {
    const Rows kept = source.slice(0, static_cast<int>(outputs.size()));
    if (kept.count > 0 && kept.count < source.count) device.gather_rows(source, outputs, kept);
    return kept;
  };
  adapted = select_adapted_rows(adapted, outputs);
  residual = keep(residual);
  return keep(rows);
}

}  // namespace outrider
