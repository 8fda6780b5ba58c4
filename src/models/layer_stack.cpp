#include "models/layer_stack.h"

#include <utility>

#include "models/adaptation.h"

namespace outrider {
namespace {

const Norm* address_of(const std::optional<Norm>& norm) { return norm ? &*norm : nullptr; }

std::optional<NormOp> op_of(const std::optional<Norm>& norm, const Adaptation* adaptation) {
  return norm ? std::optional(adapted_norm(&*norm, adaptation)->op()) : std::nullopt;
}

}  // namespace

LayerStack::LayerStack(Device& device, std::vector<DecoderLayer> layers, HeadShape heads, std::optional<Rope> rope,
                       DType dtype)
    : device_(&device),
      layers_(std::move(layers)),
      heads_(heads),
      rope_(std::move(rope)),
      cache_shape_{static_cast<int>(layers_.size()), heads.kv_heads, heads.head_dim, dtype, heads.heads},
      rotation_(device),
      wide_(device),
      attended_(device) {
  // A rank then has whole heads and its own part of the MLP, and the ranks meet only twice in a layer.
  for (const DecoderLayer& layer : layers_) {
    layer.query_key_value.split({Split::Kind::kOutputs, heads});
    layer.attention_output.split({Split::Kind::kInputs, heads});
    layer.up.split({Split::Kind::kOutputs});
    layer.down.split({Split::Kind::kInputs});
  }
}

PassSize LayerStack::pass_size() const {
  PassSize size{.cache_bytes_per_token = static_cast<double>(cache_bytes_per_slot()),
                .operations_per_pair = 4.0 * heads_.query_width() * layers()};
  for (const DecoderLayer& layer : layers_) {
    for (const Linear* linear : {&layer.query_key_value, &layer.attention_output, &layer.up, &layer.down}) {
      size.body.add(*linear);
    }
  }
  return size;
}

Rows LayerStack::run(const StepPlan& plan, Rows residual, const Options& options) {
  Rows rotation;
  if (rope_) {
    rotation = rotation_.rows(residual.count, rope_->width());
    device_->upload(rope_->rotations(plan), rotation);
  }
  for (int index = 0; index < layers(); ++index) {
    if (options.between_layers) options.between_layers();
    for (int tap = 0; tap < std::ssize(options.taps); ++tap) {
      if (options.taps[tap] != index) continue;
      device_->copy_rows(residual, options.tapped.columns(tap * residual.width, residual.width));
    }
    const DecoderLayer& layer = layers_[index];
    const Rows queries = cache_rows(plan, index, index == 0 ? options.first_input.value_or(residual) : residual,
                                    rotation, options.adapted);
    // Once the last layer has cached a row, only an output row has any further use.
    const bool last = index + 1 == layers();
    if (last && plan.output_rows.empty()) return residual.slice(0, 0);
    const Rows attended = attended_.rows(residual.count, heads_.query_width());
    device_->attend(plan, {queries, cache_.get(), index, layer.attention_scale, layer.window, attended});
    if (last) {
      residual = keep_rows(residual, plan.output_rows);
      finish_layer(layer, keep_rows(attended, plan.output_rows), residual,
                   select_adapted_rows(options.adapted, plan.output_rows));
    } else {
      finish_layer(layer, attended, residual, options.adapted);
    }
  }
  return residual;
}

// Returns the rows' queries.
Rows LayerStack::cache_rows(const StepPlan& plan, int index, Rows input, Rows rotation,
                            std::span<const AdaptedRows> adapted) {
  const DecoderLayer& layer = layers_[index];
  const Rows projected = wide_.rows(input.count, layer.query_key_value.outputs());
  layer.query_key_value.apply(
      {.input = input, .norm = address_of(layer.attention_norm), .output = projected, .adapted = adapted});
  const auto has_own_norms = [&](const Adaptation* adaptation) {
    return layer.query_norm && !adaptation->norms.empty();
  };
  split_rows(input.count, adapted, has_own_norms, [&](int first, int count, const Adaptation* adaptation) {
    const Rows rows = projected.slice(first, count);
    device_->write_cache(plan, {.queries = rows.columns(0, heads_.query_width()),
                                .keys = rows.columns(heads_.query_width(), heads_.key_width()),
                                .values = rows.columns(heads_.query_width() + heads_.key_width(), heads_.key_width()),
                                .query_norm = op_of(layer.query_norm, adaptation),
                                .key_norm = op_of(layer.key_norm, adaptation),
                                .rotation = rotation.slice(first, count),
                                .cache = cache_.get(),
                                .layer = index,
                                .first_row = first});
  });
  return projected.columns(0, heads_.query_width());
}

Rows LayerStack::keep_rows(Rows source, std::span<const int> rows) {
  const Rows kept = source.slice(0, static_cast<int>(rows.size()));
  if (kept.count < source.count) device_->gather_rows(source, rows, kept);
  return kept;
}

void LayerStack::finish_layer(const DecoderLayer& layer, Rows attended, Rows residual,
                              std::span<const AdaptedRows> adapted) {
  layer.attention_output.apply({.input = attended, .accumulate = true, .output = residual, .adapted = adapted});
  const Rows inner = wide_.rows(residual.count, layer.up.outputs());
  layer.up.apply({.input = residual,
                  .norm = &layer.mlp_norm,
                  .activation = layer.activation,
                  .output = inner,
                  .adapted = adapted});
  layer.down.apply({.input = inner, .accumulate = true, .output = residual, .adapted = adapted});
}

}  // namespace outrider
