#pragma once

#include <memory>
#include <vector>

#include "device/cuda/context.h"
#include "device/cuda/kernels/weight_layout.h"
#include "device/paneled_weight.h"

namespace outrider::cuda {

struct PackedWeight : PaneledWeight {
  explicit PackedWeight(const WeightSpec& spec) : PaneledWeight(spec, kPanelLanes) {}

  ExpertView view() const { return {data.get(), pointer_to<int>(device_input_order), pointer_to<float>(device_bias)}; }

  WeightLayout layout;
  std::vector<int> input_order;  // Empty, or for the whole depth, with -1 for padding.
  Memory data;
  Memory device_input_order;
  Memory device_bias;
};

// Everything but the contents.
std::unique_ptr<PackedWeight> lay_out_weight(const WeightSpec& spec, const GpuTraits& gpu);

}  // namespace outrider::cuda
