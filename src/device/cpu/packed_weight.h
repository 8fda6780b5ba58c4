#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "device/cpu/context.h"
#include "device/device.h"

namespace outrider::cpu {

// A matrix cut into panels of consecutive outputs, so that SIMD lanes are outputs and a pass reads memory in order.
// A gated weight's panel is half gate and half value.
struct PackedWeight : Weight {
  // Consecutive rows of one part, and the lane of a panel where they start.
  struct Piece {
    int part;
    int first_row;
    int rows;
    int lane;
  };

  DType dtype = DType::kFloat32;
  std::optional<BlockFormat> blocks;
  std::vector<int> input_order;  // With -1 for padding, where that is not all at the end.
  bool gated = false;
  std::vector<int> part_rows;
  int depth = 0;  // The inputs, padded.
  int panels = 0;
  int panel_width = 0;
  int outputs_per_panel = 0;
  std::size_t panel_bytes = 0;
  Memory data;
  std::vector<float> bias;  // In the panels' order, or empty.

  const std::byte* panel(int index) const { return data.get() + index * panel_bytes; }
  std::vector<Piece> pieces(int panel) const;
  // Copies a value for each of a part's rows into a vector in the panels' order. If that is empty, it is first filled.
  void scatter(int part, std::span<const float> values, float filler, std::vector<float>& packed) const;
};

// Everything but the contents.
std::unique_ptr<PackedWeight> lay_out_weight(const Context& context, const WeightSpec& spec);
// Fills `weight.data`.
void pack_weight(Context& context, const WeightSpec& spec, PackedWeight& weight);

// [lanes][depth] to [depth / group][lanes][group], for values of the format's stored type.
void interleave(const FormatKernels& format, const std::byte* rows, int lanes, int depth, std::byte* panel);

// Writes one output's `depth` weights.
void unpack_output(const Context& context, const PackedWeight& weight, int output, Workspace& workspace, float* values);

}  // namespace outrider::cpu
