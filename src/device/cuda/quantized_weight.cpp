#include "device/cuda/quantized_weight.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace outrider::cuda {

QuantizedWeight::QuantizedWeight(cpu::Context& context, cpu::PackedCache& cache, const WeightSpec& spec)
    : kernels_(context.codes(*spec.blocks)),
      format_(*spec.blocks),
      weight_(cpu::lay_out_weight(context, spec)),
      groups_(weight_->depth / format_.group),
      grids_(groups_ * weight_->panels * weight_->panel_width) {
  weight_->data = cpu::map_memory(weight_->bytes);
  cache.load_or_pack(context, spec, *weight_);
  context.pool.run(weight_->panels, [&](int panel, int /*thread*/) { take_grids(panel); });
}

// Each group begins with its scales and offsets. With ones and zeros in their place, dequantizing gives the bare codes,
// and how those are packed stays the CPU's own affair.
void QuantizedWeight::take_grids(int panel) {
  const std::size_t lanes = weight_->panel_width;
  const std::uint16_t one = to_float16(1);
  for (std::size_t group = 0; group < groups_; ++group) {
    auto* header = reinterpret_cast<std::uint16_t*>(weight_->data.get() +
                                                    weight_->panel_bytes / groups_ * (panel * groups_ + group));
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      Grid& grid = grids_[(panel * lanes + lane) * groups_ + group];
      grid.scale = std::exchange(header[lane], one);
      if (format_.has_offsets) grid.offset = std::exchange(header[lanes + lane], 0);
    }
  }
}

void QuantizedWeight::read(int part, int row, QuantizedOutput& output) const {
  const int per_panel = weight_->outputs_per_panel;
  const auto& part_rows = weight_->part_rows;
  const int index = weight_->gated ? row : std::accumulate(part_rows.begin(), part_rows.begin() + part, row);
  const int panel = index / per_panel;
  const int lane = index % per_panel + (weight_->gated ? part * per_panel : 0);

  const Grid* grids = &grids_[(static_cast<std::size_t>(panel) * weight_->panel_width + lane) * groups_];
  output.group = format_.group;
  output.grids.assign(grids, grids + groups_);
  output.scratch.resize(weight_->depth);
  output.codes.resize(weight_->depth);
  kernels_.dequantize(weight_->panel(panel), lane, weight_->depth, format_, output.scratch.data());
  std::ranges::transform(output.scratch, output.codes.begin(), [bias = 1 << (format_.bits - 1)](float centered) {
    return static_cast<std::uint8_t>(static_cast<int>(centered) + bias);
  });
}

}  // namespace outrider::cuda
