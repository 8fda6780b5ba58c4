#pragma once

#include <span>
#include <vector>

#include "device/scratch.h"
#include "models/layers/linear.h"

namespace outrider {

// Keys and values for each token, in the paged cache.
struct PagedState {
  HeadShape heads;
  int latent_dim = 0;  // As in CacheShape.
  int window = 0;      // How many positions a row sees. Zero is all.
};

// Where a block's paged state lies in one forward pass.
struct CachePlace {
  const StepPlan* plan = nullptr;  // With the slots of the block's group.
  KvCache* cache = nullptr;
  int layer = 0;
};

// What a block may know of the forward pass that it is part of.
struct ForwardContext {
  // Narrows the pass to the plan's output rows, and `rows` with it.
  Rows keep_output_rows(Rows rows);

  Device& device;
  Rows residual;
  std::vector<AdaptedRows> adapted;

  // For the block that is running.
  CachePlace state;
  Rows rotation;
  bool has_last_state = false;  // Once that is cached, only the output rows have any further use.
};

// Activations. Blocks that run one after another use the same, so that they stay in the processor's caches.
struct Workspace {
  explicit Workspace(Device& device) : projected(device), attended(device), latent(device) {}

  Scratch projected;  // A block's first product.
  Scratch attended;
  Scratch latent;
};

}  // namespace outrider
