#include "models/vision/patch_embedding.h"

#include <algorithm>
#include <cmath>

namespace outrider {
namespace {

using Positions = PatchEmbedding::Positions;

std::vector<float> pixel_values(const TowerSpec& spec, std::span<const std::uint8_t> patches, int frames) {
  const std::size_t pixels = spec.vision.patch_bytes() / 3;
  std::vector<float> values(patches.size() * std::max(frames, 1));
  float* next = values.data();
  for (const std::uint8_t* patch = patches.data(); patch != std::to_address(patches.end()); patch += 3 * pixels) {
    const auto value_of = [&](std::size_t pixel, std::size_t channel) {
      return static_cast<float>(patch[3 * pixel + channel]) * spec.scale[channel] + spec.shift[channel];
    };
    for (std::size_t i = 0; frames == 0 && i < 3 * pixels; ++i) *next++ = value_of(i / 3, i % 3);
    for (int plane = 0; plane < 3 * frames; ++plane) {
      for (std::size_t pixel = 0; pixel < pixels; ++pixel) *next++ = value_of(pixel, plane / frames);
    }
  }
  return values;
}

// A row of the table, and its share in a position's embedding.
using Term = std::pair<int, float>;

// The nearest entry before the place, or after it.
Term neighbour(int place, int length, int side, bool is_after) {
  const float exact = static_cast<float>(place * (side - 1)) / static_cast<float>(std::max(length - 1, 1));
  const float beyond = exact - std::floor(exact);
  return {std::min(static_cast<int>(exact) + (is_after ? 1 : 0), side - 1), is_after ? beyond : 1 - beyond};
}

int count_terms(Positions positions) {
  return positions == Positions::kInterpolated ? 4 : positions == Positions::kSquare ? 1 : 2;
}

Term term_of(Positions positions, int table_rows, const PatchPlaces& grid, PatchPlaces::Place place, int term) {
  const int side = static_cast<int>(std::sqrt(table_rows));
  const int along_axis = term == 0 ? place.x : place.y;
  if (positions == Positions::kSquare) return {place.y * side + place.x, 1};
  if (positions == Positions::kByAxis) return {term * table_rows / 2 + along_axis, 1};
  if (positions == Positions::kByAxisInTurns) return {2 * along_axis + term, 1};
  const auto [y, y_share] = neighbour(place.y, grid.height, side, term / 2 == 1);
  const auto [x, x_share] = neighbour(place.x, grid.width, side, term % 2 == 1);
  return {y * side + x, y_share * x_share};
}

}  // namespace

void PatchEmbedding::plan_buffers(BufferPlan& plan, Scratch& input, Scratch& addends, int rows) const {
  plan.add_activations(input, rows, projection.inputs());
  plan.add_activations(addends, rows, projection.outputs());
}

void PatchEmbedding::apply(const TowerSpec& spec, std::span<const std::uint8_t> patches, const PatchPlaces& places,
                           Scratch& input, Scratch& addends, Rows output, std::span<const AdaptedRows> adapted) const {
  Rank& rank = projection.rank();
  const auto uploaded = [&](std::span<const float> values, int width) {
    const Rows rows = input.rows(output.count, width);
    rank.attempt([&] { rank.device().upload(values, rows); });
    return rows;
  };
  projection.apply({.input = uploaded(pixel_values(spec, patches, frames), projection.inputs()),
                    .norm = address_of(pixel_norm),
                    .output = output,
                    .adapted = adapted});
  if (projection_norm) projection_norm->apply(rank, output, output, adapted);

  const Rows looked_up = addends.rows(output.count, output.width);
  for (int term = 0; term < count_terms(positions); ++term) {
    std::vector<FutureInt> rows;
    std::vector<float> shares;
    for (const PatchPlaces::Place place : places.places) {
      const auto [row, share] = term_of(positions, table.outputs(), places, place, term);
      rows.push_back({row});
      shares.push_back(share);
    }
    table.look_up({.tokens = {rows}, .output = looked_up, .adapted = adapted});
    rank.run(MultiplyOp{.input = looked_up, .factors = uploaded(shares, 1), .accumulate = true, .output = output});
  }
  if (output_norm) output_norm->apply(rank, output, output, adapted);
}

}  // namespace outrider
