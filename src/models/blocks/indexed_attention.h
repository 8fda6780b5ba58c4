#pragma once

#include <utility>

#include "models/blocks/attention.h"
#include "models/layers/indexer.h"

namespace outrider {

// Grouped-query attention in which a row sees only the runs of tokens that an indexer has chosen, and its own
// unfinished run.
struct IndexedAttention final : Block {
  IndexedAttention(Attention weights, Indexer chooser, DType type)
      : dense(std::move(weights)), indexer(std::move(chooser)), cache_type(type) {}

  std::vector<TensorState> tensors() const override;
  const Rope* rope() const override { return dense.rope(); }
  void shard() const override;
  std::vector<Linear> matrices() const override { return indexer.with_own(dense.matrices()); }
  void add_to(PassSize& size) const override;
  void plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const override;
  Rows forward(ForwardContext& context, Rows input, Workspace& workspace) const override;
  void project(const ForwardContext& context, Rows inner, bool accumulate, Rows output) const override {
    dense.project(context, inner, accumulate, output);
  }

  Attention dense;  // What it is until a sequence outgrows the indexer's budget. It has a gate for each feature.
  Indexer indexer;
  DType cache_type;
};

}  // namespace outrider
