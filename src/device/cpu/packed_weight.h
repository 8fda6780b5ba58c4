#pragma once

#include <memory>
#include <vector>

#include "device/cpu/context.h"
#include "device/device.h"

namespace outrider::cpu {

// A matrix cut into panels of consecutive outputs, so that SIMD lanes are outputs and a pass reads memory in order.
// A gated weight's panel is half gate and half value.
struct PackedWeight : Weight {
  DType dtype = DType::kFloat32;
  bool gated = false;
  int depth = 0;  // The inputs, padded.
  int panels = 0;
  int outputs_per_panel = 0;
  std::size_t panel_bytes = 0;
  Memory data;
  std::vector<float> bias;  // In the panels' order, or empty.

  const std::byte* panel(int index) const { return data.get() + index * panel_bytes; }
};

// Everything but the contents.
std::unique_ptr<PackedWeight> lay_out_weight(const Context& context, const WeightSpec& spec);
std::unique_ptr<PackedWeight> pack_weight(Context& context, WeightArena& arena, const WeightSpec& spec);

// Copies one output's `inputs` weights.
void unpack_output(const Context& context, const PackedWeight& weight, int output, Workspace& workspace, float* values);

}  // namespace outrider::cpu
