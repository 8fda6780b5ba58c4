#include "models/layers/latent_attention.h"

namespace outrider {

void LatentAttention::add_to(PassSize::Weights& weights) const {
  for (const Linear* linear : {&query, &key_up, &value_up}) weights.add(*linear);
}

void LatentAttention::split(const Linear& output) const {
  query.split({.kind = Split::Kind::kOutputs, .head_dim = query.outputs() / heads});
  key_up.split({Split::Kind::kOutputs});
  value_up.split({Split::Kind::kOutputs});
  output.split({.kind = Split::Kind::kInputs, .head_dim = output.inputs() / heads});
}

CacheWriteOp LatentAttention::expand(Device& device, const Linear::Call& projection, Scratch& scratch) const {
  const Rows projected = projection.output;
  const int compressed = query_norm ? query.inputs() : 0;
  const Rows keys = projected.columns(compressed, projected.width - compressed);
  const Rows latents = keys.columns(0, latent_dim());
  latent_norm.apply(device, latents, latents, projection.adapted);

  const Rows both = scratch.rows(projected.count, floats_per_row());
  const Rows queries = both.columns(0, key_up.inputs());
  const Rows absorbed = both.columns(queries.width, key_up.outputs());
  query.apply({.input = query_norm ? projected.columns(0, compressed) : projection.input,
               .norm = query_norm ? &*query_norm : projection.norm,
               .output = queries,
               .adapted = projection.adapted});
  key_up.apply({.input = queries, .output = absorbed, .adapted = projection.adapted});
  return {.queries = absorbed, .keys = keys, .first_rotated = latent_dim(), .interleaved = interleaved};
}

Rows LatentAttention::values_of(Rows attended, std::span<const AdaptedRows> adapted, Scratch& scratch) const {
  const Rows values = scratch.rows(attended.count, value_up.outputs());
  value_up.apply({.input = attended, .output = values, .adapted = adapted});
  return values;
}

}  // namespace outrider
