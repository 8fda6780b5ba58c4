#pragma once

#include <memory>
#include <span>
#include <vector>

#include "device/cuda/context.h"
#include "device/cuda/kernels/weight_layout.h"

namespace outrider::cuda {

struct PackedWeight : Weight {
  // Consecutive rows of one part, and the lane of a panel where they start.
  struct Piece {
    int part;
    int first_row;
    int rows;
    int lane;
  };

  WeightLayout layout;
  std::vector<int> part_rows;
  std::vector<int> input_order;  // Empty, or for the whole depth, with -1 for padding.
  std::vector<float> bias;       // For each lane, or empty.
  Memory data;
  Memory device_input_order;
  Memory device_bias;

  std::vector<Piece> pieces(int panel) const;
  // Copies a value for each of a part's rows into a vector with one for each lane. If that is empty, it is first
  // filled.
  void scatter(int part, std::span<const float> values, float filler, std::vector<float>& lanes) const;
};

// Everything but the contents.
std::unique_ptr<PackedWeight> lay_out_weight(const WeightSpec& spec, const GpuTraits& gpu);

}  // namespace outrider::cuda
