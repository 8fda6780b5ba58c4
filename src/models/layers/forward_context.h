#pragma once

#include <optional>
#include <span>
#include <vector>

#include "device/buffer_plan.h"
#include "models/layers/linear.h"
#include "models/layers/recurrent_state.h"

namespace outrider {

// Keys and values for each token, in the paged cache.
struct PagedState {
  HeadShape heads;
  int latent_dim = 0;  // As in CacheShape.
  int window = 0;      // How many positions a row sees. Zero is all.
  // An earlier state of the same shape and window, by its number. The block then reads that one, and keeps nothing.
  std::optional<int> source;
  // Whether only its own pass reads it, as in an encoder. If one state is, all are, and they take turns in one place.
  bool is_transient = false;
};

// A paged tensor, of which only the shape is known yet.
struct TensorState {
  PagedTensor shape;
  int window = 0;  // How many positions a row reads. Zero is all.
};

// Where a block's paged state lies.
struct CachePlace {
  KvCache* cache = nullptr;  // Null on a rank that has none of the heads.
  int group = 0;
  int layer = 0;
};

// What a block may know of the forward pass that it is part of.
struct ForwardContext {
  // Narrows the pass to the batch's output rows, and `rows` with it.
  Rows keep_output_rows(Rows rows);
  // Moves these ascending rows to the front of all that the pass carries, and drops the others.
  void keep_rows(FutureInts rows);
  // Whether the pass ends once this block has cached its rows.
  bool needs_no_outputs() const { return has_last_state && batch.output_rows().size() == 0; }
  // Of the residual, without those of padding.
  int real_rows() const;
  // The next of those that the blocks have declared.
  const PagedTensor& take_tensor();

  Rank& rank;
  const PagedBatch& batch;
  Rows residual;
  std::vector<AdaptedRows> adapted;
  Rows layer_inputs;  // What the model gives its layers beside the residual, if anything.
  int states = 0;     // Those of the blocks that have begun.
  int recurrent_states = 0;
  const RecurrentBatch* recurrent_batch = nullptr;

  // For the block that is running.
  CachePlace state;
  RecurrentLayer recurrent_layer;
  Rows rotation;
  Rows routed;                  // As in ExpertsOp.
  bool has_last_state = false;  // Once that is cached, only the output rows have any further use.

  std::span<const PagedTensor> tensors;  // Those that have not been taken.
  Rows write_weights;                    // Of the hyper-connection that has read the residual, if it has streams.
  bool is_narrowed = false;
};

// Activations. Blocks that run one after another use the same, so that they stay in the processor's caches.
struct Workspace {
  explicit Workspace(Device& device)
      : projected(device), attended(device), latent(device), pooled(device), chosen(device) {}

  Scratch projected;  // A block's first product.
  Scratch attended;
  Scratch latent;
  Scratch pooled;
  Scratch chosen;  // By the latest indexer.
};

}  // namespace outrider
