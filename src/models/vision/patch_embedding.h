#pragma once

#include <cstdint>

#include "device/buffer_plan.h"
#include "models/layers/linear.h"
#include "models/vision/vision_config.h"

namespace outrider {

// Some of a tile's patches, by their places in its grid.
struct PatchPlaces {
  struct Place {
    int y = 0;
    int x = 0;
  };

  int height = 0;  // Of the whole grid.
  int width = 0;
  std::vector<Place> places;
};

// output_norm(projection_norm(projection(pixel_norm(pixels))) + the position's embedding)
struct PatchEmbedding {
  enum class Positions : std::uint8_t {
    kInterpolated,  // From a square table, bilinearly with aligned corners.
    kSquare,        // From one that is as large as the grid.
    kByAxis,        // The sum of a row for x, from the table's first half, and one for y from its second.
    kByAxisInTurns  // The same, with the rows for x and y in turns.
  };

  void plan_buffers(BufferPlan& plan, Scratch& input, Scratch& addends, int rows) const;
  void apply(const TowerSpec& spec, std::span<const std::uint8_t> patches, const PatchPlaces& places, Scratch& input,
             Scratch& addends, Rows output, std::span<const AdaptedRows> adapted) const;

  Linear projection;
  // It takes a patch by channel, frame, row and column, with the image in so many frames. With none, it takes it by
  // row, column and channel.
  int frames = 0;
  Linear table;
  Positions positions = Positions::kSquare;
  std::optional<Norm> pixel_norm;
  std::optional<Norm> projection_norm;
  std::optional<Norm> output_norm;
};

}  // namespace outrider
