#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "models/layers/forward_context.h"
#include "models/layers/rope.h"

namespace outrider {

// Runs the operation on a pass's rows, each with the `norm` of its adapter. That may be null.
void position_heads(Rank& rank, const PositionHeadsOp& op, const Norm* norm, std::span<const AdaptedRows> adapted);

// One head of keys in a paged tensor: one for each token, or one that is pooled from each run of tokens.
struct CachedKeys {
  struct Pool {
    int ratio = 1;
    int vectors = 1;    // That a token gives, as PoolOp takes them.
    Buffer score_bias;  // Null for a mean.
    DType token_type = DType::kFloat32;
    std::shared_ptr<const Rope> rope;  // The block's own.
    Buffer frequencies;
  };

  int ratio() const { return pool ? pool->ratio : 1; }
  int token_width() const { return (pool ? pool->vectors : 1) * dim; }
  double bytes_per_token() const { return shape().bytes_per_slot(); }
  void add_states(std::vector<TensorState>& states) const;
  void plan_buffers(BufferPlan& plan, Scratch& scratch, int rows) const;
  // Pools, normalizes, rotates and stores the rows' keys. It may overwrite `tokens`, and the result may lie in
  // `scratch`.
  PagedEntries store(ForwardContext& context, Rows tokens, Scratch& scratch) const;
  // Rotates heads of this size in place as the keys are, to the rows' positions.
  PositionHeadsOp rotation_of(const ForwardContext& context, Rows heads) const;

  int dim = 0;
  DType type = DType::kFloat32;
  std::optional<Norm> norm;
  int first_rotated = 0;
  bool interleaved = false;
  int window = 0;  // Only without a pool.
  std::optional<Pool> pool;

 private:
  PagedTensor shape() const;
};

}  // namespace outrider
