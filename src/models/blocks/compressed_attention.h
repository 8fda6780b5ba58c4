#pragma once

#include <optional>

#include "models/blocks/block.h"
#include "models/layers/indexer.h"

namespace outrider {

// DeepSeek-V4's attention. All heads share one key, which is also the value. A row sees a sliding window of those, and
// it may see keys that are pooled from runs of tokens too: all, or those that an indexer chooses.
struct CompressedAttention final : Block {
  struct Compressor {
    Linear projection;
    CachedKeys keys;
  };

  std::vector<TensorState> tensors() const override;
  const Rope* rope() const override { return rotary.get(); }
  void shard() const override;
  std::vector<Linear> matrices() const override;
  void add_to(PassSize& size) const override;
  void plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const override;
  Rows forward(ForwardContext& context, Rows input, Workspace& workspace) const override;
  void project(const ForwardContext& context, Rows inner, bool accumulate, Rows output) const override;

  std::shared_ptr<const Rope> rotary;
  Linear compression;  // Gives [compressed query, key].
  Norm query_norm;
  Linear query;
  Norm head_norm;  // Of each query, without weights.
  CachedKeys recent;
  std::optional<Compressor> compressor;
  std::optional<Indexer> indexer;
  Buffer sinks;
  int groups = 0;           // Of heads. Ranks divide these.
  Linear group_projection;  // Narrows each group's results.
  Linear output_projection;

 private:
  int projected_width() const { return compression.outputs() + (compressor ? compressor->projection.outputs() : 0); }
};

}  // namespace outrider
