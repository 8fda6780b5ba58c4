#include "device/cuda/packed_weight.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/codebook.h"

namespace outrider::cuda {
namespace {

// Sums are cut into segments until a single row makes so many panels' worth of work. These are constants rather than
// the GPU's own numbers, because they decide the order of sums.
//
// Each segment is another call to cuBLASLt, so there are as few as keep 132 multiprocessors busy: a warp can stream
// 16-bit weights fast enough if it has a quarter of a panel, and needs four times as long for codes. Without that
// library or background copies, more blocks are simply better.
constexpr int kWantedFloatPanels = 64;
constexpr int kWantedCodePanels = 256;
constexpr int kWantedPortablePanels = 512;
constexpr int kMostSegments = 16;
// A shorter segment would be over before its pipeline had filled.
constexpr int kFewestSegmentUnits = 8;

LevelBytes level_bytes(const BlockFormat& format) {
  LevelBytes bytes;
  const int middle = 1 << (format.bits - 1);
  for (int code = 0; code < 2 * middle; ++code) {
    const unsigned half =
        to_float16(format.levels.bits > 0 ? format.levels.of(code) : static_cast<float>(code - middle));
    bytes.low[code / 4] |= (half & 0xff) << (code % 4 * 8);
    bytes.high[code / 4] |= half >> 8 << (code % 4 * 8);
  }
  return bytes;
}

Scaling scaling_of(const BlockFormat& format) {
  using Grid = BlockFormat::Grid;
  if (format.grid == Grid::kNested) return format.has_offsets ? Scaling::kWithOffsets : Scaling::kSigned;
  if (format.grid == Grid::kFloat8Factor) return Scaling::kFloat8;
  if (format.grid == Grid::kPowerOfTwo) return Scaling::kPowerOfTwo;
  // Beside wider codes, a scale for each unit takes too little to be worth the work.
  return format.bits <= 2 && format.group % (2 * kUnitDepth) == 0 ? Scaling::kShared : Scaling::kWhole;
}

void lay_out_grids(const BlockFormat& format, WeightLayout& layout) {
  constexpr int kWholePanel = 30;
  layout.scaling = scaling_of(format);
  layout.factor_bits = 8;
  switch (layout.scaling) {
    case Scaling::kWhole:
      layout.factor_bits = 8 * layout.grid_size;
      break;
    case Scaling::kShared:
      layout.factor_bits = 0;
      layout.head_size = 2;
      break;
    case Scaling::kSigned:
      layout.factor_bits = format.is_superblock() ? 6 : 8;
      layout.head_size = 2;
      break;
    case Scaling::kWithOffsets:
      layout.factor_bits = format.is_superblock() ? 8 : 12;
      layout.head_size = 4;
      break;
    case Scaling::kFloat8:
      layout.head_size = 4;
      layout.block_shift = kWholePanel;
      break;
    case Scaling::kPowerOfTwo:
      break;
  }
  if (format.block_depth() > kUnitDepth && layout.head_size > 0)
    layout.block_shift = std::countr_zero(static_cast<unsigned>(format.block_depth() / kUnitDepth));
  layout.rest_size = layout.spans() * layout.factor_bits / 8;
}

void lay_out_indices(Codebook codebook, WeightLayout& layout) {
  layout.bits = 0;
  layout.codebook = codebook;
  layout.head_size = 2 * layout_of(codebook).head_halves;
  layout.rest_size = 4 * layout_of(codebook).unit_words;
  layout.block_shift = std::countr_zero(unsigned{CodebookLayout::kUnits});
}

}  // namespace

std::unique_ptr<PackedWeight> lay_out_weight(const WeightSpec& spec, const GpuTraits& gpu) {
  auto weight = std::make_unique<PackedWeight>(spec);
  WeightLayout& layout = weight->layout;
  const std::optional<BlockFormat> blocks = weight->blocks;
  layout.operand = blocks ? Element::kFloat16 : operand_for(spec.dtype, gpu);
  layout.bits = blocks ? blocks->bits : 8 * size_of(layout.operand);
  if (blocks) {
    layout.span = std::gcd(blocks->group, kUnitDepth);
    layout.grid_size = blocks->has_offsets ? 4 : 2;
    layout.is_float8 = blocks->grid == BlockFormat::Grid::kFloat8 ? 1 : 0;
    layout.has_levels = blocks->levels.bits > 0 || blocks->bits < 4 ? 1 : 0;
    if (layout.has_levels != 0) layout.levels = level_bytes(*blocks);
    blocks->is_indexed() ? lay_out_indices(blocks->codebook, layout) : lay_out_grids(*blocks, layout);
  }
  layout.inputs = std::max(weight->inputs, static_cast<int>(weight->input_order.size()));
  layout.outputs = weight->outputs;
  layout.gated = spec.gated ? 1 : 0;
  layout.panels = std::max(weight->panels, 1);
  layout.units = std::max(divide_up(layout.inputs, kUnitDepth), 1);
  if (!weight->input_order.empty()) weight->input_order.resize(layout.depth(), -1);
  int wanted = blocks ? kWantedCodePanels : kWantedFloatPanels;
  if (!gpu.copies_in_background || layout.operand == Element::kFloat32) wanted = kWantedPortablePanels;
  const int segments = std::min(divide_up(wanted, layout.panels), kMostSegments);
  layout.segment_units = std::max(divide_up(layout.units, segments), kFewestSegmentUnits);
  weight->bytes = static_cast<std::int64_t>(layout.panel_bytes() * layout.panels);
  return weight;
}

}  // namespace outrider::cuda
