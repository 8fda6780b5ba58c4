#include "speculation/proposers/block_convolution.h"

#include <utility>
#include <vector>

namespace outrider {

ConvolvedBlock::ConvolvedBlock(WeightLoader& loader, const std::string& module, Norm norm,
                               std::unique_ptr<const Block> inner, int hidden, int taps, int group_size)
    : inner_(std::move(inner)),
      taps_(taps),
      kernel_(upload_vector(loader.device(), loader.take(module + ".base_kernel", {2, taps, hidden}).to_floats())),
      projection_(loader.linear({{module + ".kernel_projection", 2 * taps * (hidden / group_size)}}, hidden)),
      zero_(loader.device(), 0) {
  input_norm = std::move(norm);
  projection_.split({Split::Kind::kReplicated});
}

void ConvolvedBlock::add_to(PassSize& size) const {
  inner_->add_to(size);
  size.body.add(projection_);
}

void ConvolvedBlock::plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const {
  inner_->plan_buffers(plan, workspace, rows);
  plan.add_activations(workspace.latent, rows, scratch_width());
}

Rows ConvolvedBlock::forward(ForwardContext& context, Rows input, Workspace& workspace) const {
  const Rows scratch = workspace.latent.rows(input.count, scratch_width());
  const Rows plain = scratch.columns(0, input.width);
  const Rows shifted = scratch.columns(input.width, input.width);
  const Rows convolved = scratch.columns(2 * input.width, input.width);
  const Rows coefficients = scratch.columns(3 * input.width, projection_.outputs());
  input_norm.value().apply(context.rank, input, plain, context.adapted);
  projection_.apply({.input = plain, .output = coefficients, .adapted = context.adapted});
  convolve(context, 0, plain, coefficients, shifted, convolved);
  inner_->project(context, inner_->forward(context, convolved, workspace), false, plain);
  convolve(context, 1, plain, coefficients, shifted, convolved);
  return convolved;
}

void ConvolvedBlock::project(const ForwardContext& context, Rows inner, bool accumulate, Rows output) const {
  context.rank.run(CopyOp{inner, output, accumulate});
}

void ConvolvedBlock::convolve(const ForwardContext& context, int side, Rows input, Rows coefficients, Rows shifted,
                              Rows output) const {
  Rank& rank = context.rank;
  const int groups = coefficients.width / (2 * taps_);
  std::vector<FutureInt> ancestors(input.count);
  for (int row = 0; row < input.count; ++row) ancestors[row].value = row;
  for (int tap = 0; tap < taps_; ++tap) {
    if (tap > 0) {
      for (FutureInt& row : ancestors) {
        if (row.value >= 0) row.value = context.batch.layout().rows[row.value].parent;
      }
      zero_.apply(rank, input, false, shifted);
      rank.run(GatherOp{input, {ancestors}, shifted});
    }
    const std::ptrdiff_t index = side * taps_ + tap;
    const Rows source = tap > 0 ? shifted : input;
    rank.run(MultiplyOp{source,
                        {kernel_.get() + index * input.width, input.count, input.width, 0},
                        Activation::kNone,
                        tap > 0,
                        output});
    rank.run(MultiplyOp{source, coefficients.columns(static_cast<int>(index) * groups, groups), Activation::kNone, true,
                        output});
  }
}

}  // namespace outrider
