#pragma once

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "models/layers/forward_context.h"
#include "models/layers/hyper_connection.h"
#include "models/layers/pass_size.h"

namespace outrider {

class Rope;

// A branch that reads the residual stream and adds to it:
//
//   residual += output_scale * output_norm(project(forward(input_norm(residual))))
//
// It holds only weights, so it says what else it needs, and gets that through the context.
struct Block {
  virtual ~Block() = default;

  // What it keeps of each token.
  virtual std::optional<PagedState> state() const { return {}; }
  // Or of each sequence.
  virtual std::optional<RecurrentState> recurrent_state() const { return {}; }
  // Its paged tensors, in the order in which it takes them from the context.
  virtual std::vector<TensorState> tensors() const { return {}; }
  virtual const Rope* rope() const { return nullptr; }
  // Marks how ranks divide its matrices. A projection that is split by its inputs ends the block in an all-reduce.
  virtual void shard() const = 0;
  // All that it holds, but for those of its experts.
  virtual std::vector<Linear> matrices() const = 0;
  virtual std::vector<Linear> expert_matrices() const { return {}; }
  virtual int chosen_experts() const { return 0; }
  // Whether it reads what the layer before it has left in the workspace, and so must be in that one's stage.
  virtual bool follows_previous_layer() const { return false; }
  virtual void add_to(PassSize& size) const { size.body.add(matrices()); }
  // Declares what `forward` takes of the workspace, for up to so many rows.
  virtual void plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const = 0;

  // Applies `input_norm` itself, since devices fuse that into a product. The result lies in the workspace.
  virtual Rows forward(ForwardContext& context, Rows input, Workspace& workspace) const = 0;
  // Only keeps what `forward` would of rows that need no `input_norm`.
  virtual void cache(ForwardContext& /*context*/, Rows /*input*/, Workspace& /*workspace*/) const {}
  // output (+)= the branch, from what `forward` returned.
  virtual void project(const ForwardContext& context, Rows inner, bool accumulate, Rows output) const = 0;

  std::optional<Norm> input_norm;
  std::optional<Norm> output_norm;
  Scale output_scale;
  // These two are of the whole residual, once the branch has joined it.
  Scale residual_scale;
  std::optional<Norm> residual_norm;
  bool is_parallel = false;  // Whether it reads the residual as the block before it did.
  // If the residual has several streams, it reads and writes them through this, as do the blocks parallel to it.
  std::shared_ptr<const HyperConnection> connection;
};

// What a checkpoint numbers as one layer.
using Layer = std::vector<std::unique_ptr<const Block>>;

template <typename Kind>
void append(Layer& layer, Kind block) {
  layer.push_back(std::make_unique<Kind>(std::move(block)));
}

template <typename... Kinds>
Layer layer_of(Kinds... blocks) {
  Layer layer;
  (append(layer, std::move(blocks)), ...);
  return layer;
}

}  // namespace outrider
