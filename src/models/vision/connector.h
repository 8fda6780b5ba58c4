#pragma once

#include "models/layers/forward_context.h"

namespace outrider {

// Turns each run of a tower's patches into a token of the text model:
//
//   second(gelu(first(token_norm(join(patch_norm(patches)) * scales + shifts))))
struct Connector {
  void plan_buffers(BufferPlan& plan, Workspace& workspace, int tokens, int merged, int width) const;
  // The result lies in the workspace. `adaptation` may be null.
  Rows apply(Rows patches, int merged, Workspace& workspace, const Adaptation* adaptation) const;
  int outputs() const { return second.value_or(first).outputs(); }

  std::optional<Norm> patch_norm;
  Buffer scales;  // If given, patches are joined by adding them up, and otherwise side by side.
  Buffer shifts;  // May be null.
  std::optional<Norm> token_norm;
  Linear first;
  std::optional<Linear> second;
};

}  // namespace outrider
