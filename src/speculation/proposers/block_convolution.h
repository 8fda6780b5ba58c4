#pragma once

#include <memory>
#include <string>

#include "models/blocks/block.h"
#include "models/weights/weight_loader.h"

namespace outrider {

// DFlash 2 convolves what a block reads, and then what it gives, over the rows of the pass's own chain. Each tap has a
// weight for every feature, to which the row adds one for every group of features.
class ConvolvedBlock final : public Block {
 public:
  // `inner` must have no input norm.
  ConvolvedBlock(WeightLoader& loader, const std::string& module, Norm norm, std::unique_ptr<const Block> inner,
                 int hidden, int taps, int group_size);

  std::optional<PagedState> state() const override { return inner_->state(); }
  const Rope* rope() const override { return inner_->rope(); }
  void shard() const override { inner_->shard(); }
  std::vector<Linear> matrices() const override {
    std::vector all = inner_->matrices();
    all.push_back(projection_);
    return all;
  }
  void add_to(PassSize& size) const override;
  void plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const override;
  Rows forward(ForwardContext& context, Rows input, Workspace& workspace) const override;
  void cache(ForwardContext& context, Rows input, Workspace& workspace) const override {
    inner_->cache(context, input, workspace);
  }
  void project(const ForwardContext& context, Rows inner, bool accumulate, Rows output) const override;

 private:
  int scratch_width() const { return 3 * projection_.inputs() + projection_.outputs(); }
  // `side` is 0 before the inner block, and 1 after it.
  void convolve(const ForwardContext& context, int side, Rows input, Rows coefficients, Rows shifted,
                Rows output) const;

  std::unique_ptr<const Block> inner_;
  int taps_;
  Buffer kernel_;      // [side][tap][feature]
  Linear projection_;  // Gives [side][tap][group].
  Scale zero_;
};

}  // namespace outrider
