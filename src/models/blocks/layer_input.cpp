#include "models/blocks/layer_input.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>
#include <vector>

namespace outrider {

LayerInputs::LayerInputs(Linear table, Linear projection, Norm norm, int width, TokenId padding)
    : table_(std::move(table)),
      projection_(std::move(projection)),
      norm_(std::move(norm)),
      width_(width),
      padding_(padding),
      scale_(table_.rank().device(), 1 / std::numbers::sqrt2_v<float>),
      inputs_(table_.rank().device()),
      addends_(table_.rank().device()) {}

void LayerInputs::plan_buffers(BufferPlan& plan, int rows) {
  plan.add_activations(inputs_, rows, projection_.outputs());
  plan.add_storage(addends_, rows, projection_.outputs());
  table_.plan_exchange(plan, rows, projection_.outputs() * table_.rank().count());
}

// Without gaps between the rows, each layer's part is a row too, and one operation normalizes them all.
Rows LayerInputs::rows(int count) {
  Rows inputs = inputs_.rows(count, projection_.outputs());
  inputs.stride = inputs.width;
  return inputs;
}

Rows LayerInputs::compute(FutureInts tokens, Rows embedded, std::span<const ImageRun> images,
                          std::span<const AdaptedRows> adapted) {
  Rank& rank = table_.rank();
  const int layers = projection_.outputs() / width_;
  const Rows inputs = rows(embedded.count);
  projection_.apply({.input = embedded, .output = inputs, .adapted = adapted});
  const Rows parts{inputs.data, inputs.count * layers, width_, width_};
  std::vector<AdaptedRows> adapted_parts;
  for (const auto& [first, count, adaptation] : adapted)
    adapted_parts.push_back({first * layers, count * layers, adaptation});
  norm_.apply(rank, parts, parts, adapted_parts);
  std::vector<FutureInt> looked_up(tokens.values.begin(), tokens.values.end());
  for (const ImageRun& run : images) std::fill_n(looked_up.begin() + run.row, run.count, FutureInt{padding_});
  table_.look_up({.tokens = {looked_up, tokens.futures},
                  .scale = std::sqrt(static_cast<float>(width_)),
                  .output = inputs,
                  .adapted = adapted,
                  .addends = addends_.rows(inputs.count, inputs.width)});
  scale_.apply(rank, inputs, false, inputs);
  return inputs;
}

// They are too small to be worth another meeting of the ranks.
void LayerInput::shard() const {
  gate.split({Split::Kind::kReplicated});
  projection.split({Split::Kind::kReplicated});
}

void LayerInput::plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const {
  plan.add_activations(workspace.projected, rows, gate.outputs());
}

Rows LayerInput::forward(ForwardContext& context, Rows input, Workspace& workspace) const {
  const Rows inner = workspace.projected.rows(input.count, gate.outputs());
  gate.apply({.input = input, .activation = activation, .output = inner, .adapted = context.adapted});
  context.rank.run(MultiplyOp{
      .input = inner, .factors = context.layer_inputs.columns(layer * inner.width, inner.width), .output = inner});
  return inner;
}

void LayerInput::project(const ForwardContext& context, Rows inner, bool accumulate, Rows output) const {
  projection.apply({.input = inner, .accumulate = accumulate, .output = output, .adapted = context.adapted});
}

}  // namespace outrider
