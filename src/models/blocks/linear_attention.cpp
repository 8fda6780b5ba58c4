#include "models/blocks/linear_attention.h"

#include <cmath>
#include <utility>

#include "base/error.h"
#include "models/layers/adaptation.h"
#include "models/weights/tensor_views.h"
#include "models/weights/weight_loader.h"

namespace outrider {
namespace {

RecurrentState state_for(RecurrentShape shape) {
  shape.channels = 2 * shape.key_width() + shape.value_width();
  return {shape};
}

}  // namespace

void check_heads(const RecurrentShape& shape, const std::string& origin, std::string_view keys) {
  constexpr int kMost = 4096;
  if (shape.heads % shape.key_heads == 0 && shape.key_dim <= RecurrentShape::kLargestKey && shape.heads <= kMost &&
      shape.value_dim <= kMost)
    return;
  fail(
      "{} gives a recurrent layer {} heads of {} by {} in {} groups; the groups must be equal, and the first size at "
      "most {}, so check its {}",
      origin, shape.heads, shape.key_dim, shape.value_dim, shape.key_heads, RecurrentShape::kLargestKey, keys);
}

LinearAttention::LinearAttention(WeightLoader& loader, std::optional<Norm> norm, Description described)
    : description_(std::move(described)),
      state_(state_for(description_.shape)),
      input_projection_(loader.linear(std::exchange(description_.projections, {}), description_.hidden)),
      convolution_(load_convolution(loader)),
      parameters_(load_parameters(loader)),
      gated_norm_(loader.rms_norm(description_.prefix + "norm", is_delta() ? norm_group() : state_.whole.value_width(),
                                  description_.epsilon)),
      output_projection_(
          loader.linear({{description_.prefix + "out_proj", description_.hidden, description_.output_bias}},
                        state_.whole.value_width())) {
  input_norm = std::move(norm);
}

int LinearAttention::norm_group() const {
  return is_delta() ? state_.whole.value_dim : state_.whole.value_width() / state_.whole.key_heads;
}

// Mamba's checkpoints have the three in the other order.
Convolution LinearAttention::load_convolution(WeightLoader& loader) const {
  const RecurrentShape& shape = state_.whole;
  const int keys = shape.key_width();
  const int values = shape.value_width();
  const std::vector<int> stored =
      is_delta() ? consecutive(0, shape.channels) : joined({{values + keys, keys}, {values, keys}, {0, values}});
  std::vector<int> own = state_.entries_on(loader.rank(), std::array{keys, keys, values});
  for (int& channel : own) channel = stored[channel];
  return {loader,
          {description_.prefix + "conv1d", shape.channels, description_.convolution_bias},
          shape.taps,
          own,
          description_.activation};
}

Buffer LinearAttention::load_parameters(WeightLoader& loader) const {
  const int heads = state_.whole.heads;
  const std::vector<int> own = state_.entries_on(loader.rank(), std::array{heads});
  const auto read = [&](const char* name) {
    return select_rows(loader.take(description_.prefix + name, {heads}), own).to_floats();
  };
  std::vector<float> parameters = read("dt_bias");
  for (const float logarithm : read("A_log")) parameters.push_back(-std::exp(logarithm));
  const std::vector<float> skips = is_delta() ? std::vector<float>(own.size()) : read("D");
  parameters.insert(parameters.end(), skips.begin(), skips.end());
  return upload_vector(loader.device(), parameters);
}

void LinearAttention::shard() const {
  if (!state_.is_divided(input_projection_.rank().count())) return;
  const RecurrentShape& shape = state_.whole;
  input_projection_.split({.kind = Split::Kind::kOutputs,
                           .sections = {shape.key_width(), shape.key_width(), shape.value_width(), shape.value_width(),
                                        is_delta() ? shape.heads : 0, shape.heads},
                           .bands = shape.key_heads});
  output_projection_.split({.kind = Split::Kind::kInputs, .head_dim = shape.value_width() / shape.key_heads});
}

// A scan's arithmetic is in float32, and so takes a few times as long as a product's.
void LinearAttention::add_to(PassSize& size) const {
  constexpr double kOperationsPerValue = 16;
  Block::add_to(size);
  size.body.operations_per_row += kOperationsPerValue * state_.whole.key_dim * state_.whole.value_width();
}

void LinearAttention::plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const {
  const RecurrentShape own = state_.shape_on(input_projection_.rank());
  plan.add_activations(workspace.projected, rows, input_projection_.local_outputs());
  plan.add_storage(workspace.latent, rows, own.channels);
  plan.add_activations(workspace.attended, rows, own.value_width());
}

Rows LinearAttention::forward(ForwardContext& context, Rows input, Workspace& workspace) const {
  const RecurrentShape& own = context.recurrent_layer.shape;
  const Rows projected = workspace.projected.rows(input.count, input_projection_.local_outputs());
  const Rows mixed = workspace.latent.rows(input.count, own.channels);
  const Rows scanned = workspace.attended.rows(input.count, own.value_width());
  input_projection_.apply(
      {.input = input, .norm = address_of(input_norm), .output = projected, .adapted = context.adapted});
  convolution_.apply(context, projected.columns(0, own.channels), mixed);
  context.rank.run(ScanOp{.input = mixed,
                          .steps = projected.columns(projected.width - own.heads, own.heads),
                          .strengths = projected.columns(own.channels + scanned.width, is_delta() ? own.heads : 0),
                          .parameters = parameters_.get(),
                          .least_step = description_.least_step,
                          .most_step = description_.most_step,
                          .output = scanned,
                          .layer = context.recurrent_layer,
                          .batch = context.recurrent_batch});

  const int first_gain =
      is_delta() ? 0 : state_.bands_on(context.rank.index(), context.rank.count()).first * norm_group();
  split_rows(
      input.count, context.adapted,
      [&](const Adaptation* adaptation) { return adapted_norm(&gated_norm_, adaptation) != &gated_norm_; },
      [&](int first, int count, const Adaptation* adaptation) {
        context.rank.run(GatedNormOp{.input = scanned.slice(first, count),
                                     .gates = projected.columns(own.channels, scanned.width).slice(first, count),
                                     .activation = description_.gate_activation,
                                     .gates_first = !is_delta(),
                                     .group = norm_group(),
                                     .weight = adapted_norm(&gated_norm_, adaptation)->weight.get() + first_gain,
                                     .shares_weight = is_delta(),
                                     .epsilon = gated_norm_.epsilon,
                                     .output = scanned.slice(first, count)});
      });
  return context.has_last_state ? context.keep_output_rows(scanned) : scanned;
}

void LinearAttention::project(const ForwardContext& context, Rows inner, bool accumulate, Rows output) const {
  output_projection_.apply({.input = inner, .accumulate = accumulate, .output = output, .adapted = context.adapted});
}

}  // namespace outrider
