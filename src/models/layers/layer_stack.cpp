#include "models/layers/layer_stack.h"

#include <algorithm>
#include <utility>

#include "models/layers/adaptation.h"

namespace outrider {
namespace {

const Norm* address_of(const std::optional<Norm>& norm) { return norm ? &*norm : nullptr; }

std::optional<NormOp> op_of(const std::optional<Norm>& norm, const Adaptation* adaptation) {
  return norm ? std::optional(adapted_norm(&*norm, adaptation)->op()) : std::nullopt;
}

CacheWriteOp split_heads(Rows projected, const HeadShape& heads) {
  return {.queries = projected.columns(0, heads.query_width()),
          .keys = projected.columns(heads.query_width(), heads.key_width()),
          .values = projected.columns(heads.query_width() + heads.key_width(), heads.key_width())};
}

}  // namespace

LayerStack::LayerStack(Device& device, std::vector<DecoderLayer> layers, HeadShape heads, std::vector<Rope> ropes,
                       DType dtype)
    : device_(&device),
      layers_(std::move(layers)),
      heads_(heads),
      ropes_(std::move(ropes)),
      groups_(group_layers(std::vector<int>(layers_.size()))),
      cache_shape_{static_cast<int>(layers_.size()), heads.kv_heads, heads.head_dim, dtype, heads.heads},
      rotation_(device),
      wide_(device),
      attended_(device),
      latent_(device),
      shared_inner_(device),
      branch_(device) {
  for (const DecoderLayer& layer : layers_) {
    layer.split_among_ranks(heads);
    if (layer.latent) cache_shape_.latent_dim = layer.latent->latent_dim();
  }
}

std::int64_t LayerStack::latent_row_bytes() const {
  const std::optional<LatentAttention>& latent = layers_.front().latent;
  return latent ? (latent->floats_per_row() + latent->value_up.inputs()) * std::int64_t{sizeof(float)} : 0;
}

std::vector<int> LayerStack::group_by_window(int longest) {
  std::vector<int> windows;
  for (const DecoderLayer& layer : layers_) windows.push_back(layer.window < longest ? layer.window : 0);
  groups_ = group_layers(windows);
  cache_shape_.layers = groups_.size;
  return groups_.windows;
}

PassSize LayerStack::pass_size() const {
  PassSize size{.cache_bytes_per_token = static_cast<double>(cache_bytes_per_slot()) * layers() / groups_.size,
                .operations_per_pair = 2.0 * heads_.heads * (heads_.head_dim + cache_shape_.value_dim()) * layers()};
  for (const DecoderLayer& layer : layers_) layer.add_to(size);
  return size;
}

Rows LayerStack::run(const StepPlan& plan, Rows residual, const Options& options) {
  const std::vector<Rows> rotations = upload_rotations(plan);
  for (int index = 0; index < layers(); ++index) {
    if (options.between_layers) options.between_layers();
    for (int tap = 0; tap < std::ssize(options.taps); ++tap) {
      if (options.taps[tap] != index) continue;
      device_->copy_rows(residual, options.tapped.columns(tap * residual.width, residual.width));
    }
    const DecoderLayer& layer = layers_[index];
    const auto [group, cache_layer] = groups_.places[index];
    const StepPlan& places = group == 0 ? plan : options.group_plans[group - 1];
    const Rows queries = cache_rows(places, index, index == 0 ? options.first_input.value_or(residual) : residual,
                                    rotations.empty() ? Rows{} : rotations[layer.rope], options.adapted);
    // Once the last layer has cached a row, only an output row has any further use.
    const bool last = index + 1 == layers();
    if (last && plan.output_rows.empty()) return residual.slice(0, 0);
    const Rows attended = attended_.rows(residual.count, heads_.heads * cache_shape_.value_dim());
    device_->attend(places, {queries, cache_.get(), cache_layer, layer.attention_scale, layer.window, attended,
                             layer.attention_cap, layer.sinks.get()});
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

std::vector<Rows> LayerStack::upload_rotations(const StepPlan& plan) {
  if (ropes_.empty()) return {};
  const auto count = static_cast<int>(plan.rows.size());
  const int widest = std::ranges::max_element(ropes_, {}, &Rope::width)->width();
  const Rows all = rotation_.rows(count * static_cast<int>(ropes_.size()), widest);
  std::vector<Rows> rotations;
  for (const Rope& rope : ropes_) {
    rotations.push_back(all.slice(count * static_cast<int>(rotations.size()), count).columns(0, rope.width()));
    device_->upload(rope.rotations(plan), rotations.back());
  }
  return rotations;
}

// Returns the rows' queries.
Rows LayerStack::cache_rows(const StepPlan& plan, int index, Rows input, Rows rotation,
                            std::span<const AdaptedRows> adapted) {
  const DecoderLayer& layer = layers_[index];
  const Rows projected = wide_.rows(input.count, layer.query_key_value.outputs());
  const Linear::Call projection{
      .input = input, .norm = address_of(layer.attention_norm), .output = projected, .adapted = adapted};
  layer.query_key_value.apply(projection);
  const CacheWriteOp all =
      layer.latent ? layer.latent->expand(*device_, projection, latent_) : split_heads(projected, heads_);
  const auto has_own_norms = [&](const Adaptation* adaptation) {
    return layer.query_norm && !adaptation->norms.empty();
  };
  split_rows(input.count, adapted, has_own_norms, [&](int first, int count, const Adaptation* adaptation) {
    device_->write_cache(plan, {.queries = all.queries.slice(first, count),
                                .keys = all.keys.slice(first, count),
                                .values = all.values.slice(first, count),
                                .query_norm = op_of(layer.query_norm, adaptation),
                                .key_norm = op_of(layer.key_norm, adaptation),
                                .rotation = rotation.slice(first, count),
                                .cache = cache_.get(),
                                .layer = groups_.places[index].layer,
                                .first_row = first,
                                .first_rotated = all.first_rotated,
                                .interleaved = all.interleaved});
  });
  return all.queries;
}

Rows LayerStack::keep_rows(Rows source, std::span<const int> rows) {
  const Rows kept = source.slice(0, static_cast<int>(rows.size()));
  if (kept.count < source.count) device_->gather_rows(source, rows, kept);
  return kept;
}

// write(accumulate, output) computes the branch.
template <typename Write>
void LayerStack::add_branch(const std::optional<Norm>& norm, Rows residual, std::span<const AdaptedRows> adapted,
                            const Write& write) {
  if (!norm) return write(true, residual);
  const Rows branch = branch_.rows(residual.count, residual.width);
  write(false, branch);
  norm->apply(*device_, branch, branch, adapted);
  device_->add_rows(branch, residual);
}

void LayerStack::finish_layer(const DecoderLayer& layer, Rows attended, Rows residual,
                              std::span<const AdaptedRows> adapted) {
  const auto add_product = [&](const Linear& linear, Rows input, const std::optional<Norm>& norm) {
    add_branch(norm, residual, adapted, [&](bool accumulate, Rows output) {
      linear.apply({.input = input, .accumulate = accumulate, .output = output, .adapted = adapted});
    });
  };
  if (layer.latent) attended = layer.latent->values_of(attended, adapted, latent_);
  if (!layer.parallel) add_product(layer.attention_output, attended, layer.attention_output_norm);
  const auto inner_state = [&](const Mlp& mlp, Scratch& scratch) {
    const Rows inner = scratch.rows(residual.count, mlp.up.outputs());
    mlp.up.apply({.input = residual,
                  .norm = &layer.mlp_norm,
                  .activation = layer.activation,
                  .output = inner,
                  .adapted = adapted});
    return inner;
  };
  if (layer.router) {
    return add_branch(layer.mlp_output_norm, residual, adapted, [&](bool accumulate, Rows output) {
      const std::optional<Mlp>& shared = layer.shared_expert;
      const Rows inner = shared ? inner_state(*shared, shared_inner_) : Rows{};
      layer.mix_experts(*device_, residual, accumulate, output, adapted, wide_);
      if (shared) shared->down.apply({.input = inner, .accumulate = true, .output = output, .adapted = adapted});
    });
  }
  const Mlp& mlp = layer.mlps.front();
  const Rows inner = inner_state(mlp, wide_);
  if (layer.parallel) add_product(layer.attention_output, attended, layer.attention_output_norm);
  add_product(mlp.down, inner, layer.mlp_output_norm);
}

}  // namespace outrider
