#include "models/blocks/short_convolution.h"

#include <array>
#include <utility>

#include "models/weights/weight_loader.h"

namespace outrider {

ShortConvolution::ShortConvolution(WeightLoader& loader, Norm norm, const std::string& prefix, int hidden, int taps,
                                   bool bias)
    : state_{{.channels = hidden, .taps = taps}},
      input_projection_(loader.linear({{prefix + "in_proj", 3 * hidden, bias}}, hidden)),
      convolution_(loader, {prefix + "conv", hidden, bias}, taps, state_.entries_on(loader.rank(), std::array{hidden}),
                   Activation::kNone),
      output_projection_(loader.linear({{prefix + "out_proj", hidden, bias}}, hidden)) {
  input_norm = std::move(norm);
}

void ShortConvolution::shard() const {
  if (!state_.is_divided(input_projection_.rank().count())) return;
  const int channels = state_.whole.channels;
  input_projection_.split(
      {.kind = Split::Kind::kOutputs, .sections = {channels, channels, channels}, .bands = channels});
  output_projection_.split({.kind = Split::Kind::kInputs, .head_dim = 1});
}

void ShortConvolution::plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const {
  plan.add_activations(workspace.projected, rows, input_projection_.local_outputs());
  plan.add_activations(workspace.attended, rows, output_projection_.local_inputs());
}

Rows ShortConvolution::forward(ForwardContext& context, Rows input, Workspace& workspace) const {
  const int channels = context.recurrent_layer.shape.channels;
  const Rows projected = workspace.projected.rows(input.count, 3 * channels);
  const Rows mixed = workspace.attended.rows(input.count, channels);
  input_projection_.apply(
      {.input = input, .norm = address_of(input_norm), .output = projected, .adapted = context.adapted});
  const Rows gated = projected.columns(2 * channels, channels);
  context.rank.run(MultiplyOp{.input = gated, .factors = projected.columns(0, channels), .output = gated});
  convolution_.apply(context, gated, mixed);
  context.rank.run(MultiplyOp{.input = mixed, .factors = projected.columns(channels, channels), .output = mixed});
  return context.has_last_state ? context.keep_output_rows(mixed) : mixed;
}

void ShortConvolution::project(const ForwardContext& context, Rows inner, bool accumulate, Rows output) const {
  output_projection_.apply({.input = inner, .accumulate = accumulate, .output = output, .adapted = context.adapted});
}

}  // namespace outrider
