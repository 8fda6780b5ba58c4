#include "models/vision/connector.h"

#include "models/layers/adaptation.h"

namespace outrider {

void Connector::plan_buffers(BufferPlan& plan, Workspace& workspace, int tokens, int merged, int width) const {
  plan.add_activations(workspace.attended, tokens, merged * width);
  plan.add_activations(workspace.projected, tokens, first.outputs());
  plan.add_activations(workspace.pooled, tokens, outputs());
  first.plan_exchange(plan, tokens, std::max(first.outputs(), outputs()));
}

Rows Connector::apply(Rows patches, int merged, Workspace& workspace, const Adaptation* adaptation) const {
  Rank& rank = first.rank();
  const int tokens = patches.count / merged;
  const auto all = [&](int rows) {
    std::vector<AdaptedRows> adapted;
    add_adapted_rows(adapted, 0, rows, adaptation);
    return adapted;
  };
  // Without gaps between the rows, a token's patches are one row too.
  Rows joined = workspace.attended.rows(tokens, merged * patches.width);
  joined.stride = joined.width;
  const Rows packed{joined.data, patches.count, patches.width, patches.width};
  patch_norm ? patch_norm->apply(rank, patches, packed, all(patches.count)) : rank.run(CopyOp{patches, packed});
  if (scales) {
    const Rows sum = joined.columns(0, patches.width);
    for (int patch = 1; patch < merged; ++patch)
      rank.run(CopyOp{joined.columns(patch * sum.width, sum.width), sum, true});
    rank.run(MultiplyOp{.input = sum, .factors = {scales.get(), tokens, sum.width, 0}, .output = sum});
    if (shifts) rank.run(CopyOp{{shifts.get(), tokens, sum.width, 0}, sum, true});
    joined = sum;
  }

  const std::vector<AdaptedRows> adapted = all(tokens);
  const Rows inner = workspace.projected.rows(tokens, first.outputs());
  first.apply({.input = joined,
               .norm = address_of(token_norm),
               .activation = second ? Activation::kGelu : Activation::kNone,
               .output = inner,
               .adapted = adapted});
  if (!second) return inner;
  const Rows output = workspace.pooled.rows(tokens, outputs());
  second->apply({.input = inner, .output = output, .adapted = adapted});
  return output;
}

}  // namespace outrider
