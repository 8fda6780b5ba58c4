#include "device/cuda/packed_weight.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "device/sections.h"

namespace outrider::cuda {
namespace {

// A single row should make about four blocks for each of the largest GPU's 132 multiprocessors. These are constants
// rather than the GPU's own numbers, because they decide the order of sums.
constexpr int kWantedBlocks = 512;
constexpr int kMostSegments = 16;
// A shorter segment would be over before its pipeline had filled.
constexpr int kFewestSegmentUnits = 8;

}  // namespace

std::vector<PackedWeight::Piece> PackedWeight::pieces(int panel) const {
  const int begin = panel * layout.outputs_per_panel();
  const int end = std::min(begin + layout.outputs_per_panel(), outputs);
  if (layout.gated != 0) return {{0, begin, end - begin, 0}, {1, begin, end - begin, kPanelLanes / 2}};
  std::vector<Piece> found;
  int offset = 0;
  for (int part = 0; part < std::ssize(part_rows); offset += part_rows[part++]) {
    const int from = std::max(begin, offset);
    const int to = std::min(end, offset + part_rows[part]);
    if (from < to) found.push_back({part, from - offset, to - from, from - begin});
  }
  return found;
}

void PackedWeight::scatter(int part, std::span<const float> values, float filler, std::vector<float>& lanes) const {
  lanes.resize(layout.lanes(), filler);
  for (int panel = 0; panel < layout.panels; ++panel) {
    for (const Piece& piece : pieces(panel)) {
      if (piece.part == part)
        std::copy_n(&values[piece.first_row], piece.rows, &lanes[panel * kPanelLanes + piece.lane]);
    }
  }
}

std::unique_ptr<PackedWeight> lay_out_weight(const WeightSpec& spec, const GpuTraits& gpu) {
  auto weight = std::make_unique<PackedWeight>();
  for (const WeightSpec::Part& part : spec.parts) {
    const HostTensor& matrix = part.matrix;
    if (!is_plain_float(matrix.dtype)) {
      fail("tensor {} holds {} values; use a checkpoint in bfloat16, float16 or float32", matrix.name,
           name_of(matrix.dtype));
    }
    weight->part_rows.push_back(static_cast<int>(matrix.shape[0]));
    weight->outputs += weight->part_rows.back();
  }
  if (spec.gated) weight->outputs /= 2;
  weight->inputs = static_cast<int>(spec.parts.front().matrix.shape[1]);

  WeightLayout& layout = weight->layout;
  const std::vector<CodedMatrix> codes = codes_of(spec);
  const std::optional<BlockFormat> blocks = codes.empty() ? spec.blocks : codes.front().format;
  layout.operand = blocks ? Element::kFloat16 : operand_for(spec.dtype, gpu);
  layout.bits = blocks ? blocks->bits : 8 * size_of(layout.operand);
  if (blocks) {
    layout.span = std::gcd(blocks->group, kUnitDepth);
    layout.grid_size = blocks->has_offsets ? 4 : 2;
    layout.is_float8 = blocks->grid == BlockFormat::Grid::kFloat8 ? 1 : 0;
    weight->input_order = codes.empty() ? spec.input_order : codes.front().input_order;
  }
  layout.inputs = std::max(weight->inputs, static_cast<int>(weight->input_order.size()));
  layout.outputs = weight->outputs;
  layout.gated = spec.gated ? 1 : 0;
  layout.panels = std::max(divide_up(layout.outputs, layout.outputs_per_panel()), 1);
  layout.units = std::max(divide_up(layout.inputs, kUnitDepth), 1);
  if (!weight->input_order.empty()) weight->input_order.resize(layout.depth(), -1);
  const int segments = std::min(divide_up(kWantedBlocks, layout.panels), kMostSegments);
  layout.segment_units = std::max(divide_up(layout.units, segments), kFewestSegmentUnits);
  weight->bytes = static_cast<std::int64_t>(layout.panel_bytes() * layout.panels);
  return weight;
}

}  // namespace outrider::cuda
