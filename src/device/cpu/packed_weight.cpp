#include "device/cpu/packed_weight.h"

#include <algorithm>
#include <cstring>

#include "device/cpu/kernels/transpose.h"
#include "device/quantizer.h"

namespace outrider::cpu {
namespace {

// [lanes][steps] to [steps][lanes], in 4 x 4 blocks. A unit is one lane's group of values.
template <typename Unit>
void transpose(const std::byte* source, int lanes, int steps, std::byte* target) {
  for (std::ptrdiff_t band = 0; band < steps; band += 16) {
    for (std::ptrdiff_t lane = 0; lane < lanes; lane += 4) {
      for (std::ptrdiff_t step = band; step < std::min<std::ptrdiff_t>(band + 16, steps); step += 4) {
        transpose_block<Unit>([&](int row) { return source + ((lane + row) * steps + step) * sizeof(Unit); },
                              [&](int column) { return target + ((step + column) * lanes + lane) * sizeof(Unit); });
      }
    }
  }
}

// Reads a panel's rows, padded to the weight's depth, in its type.
const std::byte* read_rows(const WeightSpec& spec, const PackedWeight& weight, int panel, Context::PerThread& scratch) {
  const DType dtype = weight.dtype;
  const std::size_t target_row = weight.depth * size_of(dtype);
  auto* rows = scratch.bytes.reserve<std::byte>(target_row * weight.panel_width);
  if (weight.depth != weight.inputs || panel == weight.panels - 1)
    std::memset(rows, 0, target_row * weight.panel_width);
  for (const PackedWeight::Piece& piece : weight.pieces(panel)) {
    const HostTensor& matrix = spec.parts[piece.part].matrix;
    const std::size_t source_row = weight.inputs * size_of(matrix.dtype);
    std::byte* target = rows + piece.lane * target_row;
    const bool as_stored = matrix.dtype == dtype && source_row == target_row;
    std::byte* source = as_stored ? target : scratch.gathered.reserve<std::byte>(piece.rows * source_row);
    matrix.read(piece.first_row * source_row, {source, piece.rows * source_row});
    for (int row = 0; !as_stored && row < piece.rows; ++row) {
      convert(source + row * source_row, matrix.dtype, target + row * target_row, dtype, weight.inputs);
    }
  }
  return rows;
}

void pack_coded_panel(const Context& context, std::span<const CodedMatrix> parts, const PackedWeight& weight, int panel,
                      Context::PerThread& scratch) {
  const std::size_t depth = weight.depth;
  const std::size_t groups = depth / weight.blocks->group;
  const std::size_t lanes = weight.panel_width;
  auto* rows = scratch.bytes.reserve<std::uint8_t>(lanes * depth);
  auto* grids = scratch.gathered.reserve<GroupGrid>(lanes * groups);
  weight.read_codes(parts, panel, rows, grids);
  auto* steps = scratch.floats.reserve<std::byte>(lanes * depth);
  transpose<std::uint32_t>(reinterpret_cast<const std::byte*>(rows), weight.panel_width, weight.depth / 4, steps);
  context.codes(*weight.blocks)
      .pack(steps, grids, weight.depth, *weight.blocks, weight.data.get() + panel * weight.panel_bytes);
}

template <std::size_t Unit>
void gather_lane(const std::byte* lane, std::size_t steps, std::size_t lanes, std::byte* row) {
  for (std::size_t step = 0; step < steps; ++step) std::memcpy(row + step * Unit, lane + step * lanes * Unit, Unit);
}

}  // namespace

std::unique_ptr<PackedWeight> lay_out_weight(const Context& context, const WeightSpec& spec) {
  auto weight = std::make_unique<PackedWeight>(spec, context.kernels.panel_width);
  weight->dtype = spec.dtype;
  weight->depth = weight->blocks ? weight->code_depth : round_up(weight->inputs, kDepthAlignment);
  const std::size_t depth = weight->depth;
  const std::size_t row_bytes = weight->blocks ? weight->blocks->row_bytes(weight->depth) : depth * size_of(spec.dtype);
  weight->panel_bytes = row_bytes * weight->panel_width;
  weight->bytes = static_cast<std::int64_t>(weight->panel_bytes * weight->panels);
  return weight;
}

void interleave(const FormatKernels& format, const std::byte* rows, int lanes, int depth, std::byte* panel) {
  (format.group * format.stored_size == 4 ? transpose<std::uint32_t>
                                          : transpose<std::uint16_t>)(rows, lanes, depth / format.group, panel);
}

void pack_weight(Context& context, PackedCache& cache, const WeightSpec& spec, PackedWeight& weight) {
  const std::vector<CodedMatrix> codes = codes_of(spec, context.set);
  const auto pack_panel = [&](int panel, int thread) {
    Context::PerThread& scratch = context.per_thread[thread];
    if (weight.blocks) return pack_coded_panel(context, codes, weight, panel, scratch);
    interleave(context.format(weight.dtype), read_rows(spec, weight, panel, scratch), weight.panel_width, weight.depth,
               weight.data.get() + panel * weight.panel_bytes);
  };
  cache.load_or_pack(context.pool, spec, std::to_string(weight.panel_width),
                     {weight.data.get(), static_cast<std::size_t>(weight.bytes)},
                     [&] { context.pool.run(weight.panels, pack_panel); });
}

void unpack_output(const Context& context, const PackedWeight& weight, int output, Workspace& workspace,
                   float* values) {
  const std::byte* panel = weight.panel(output / weight.panel_width);
  const int lane = output % weight.panel_width;
  if (weight.blocks) {
    float* stored = weight.input_order.empty() ? values : workspace.reserve<float>(weight.depth);
    context.codes(*weight.blocks).dequantize(panel, lane, weight.depth, *weight.blocks, stored);
    for (std::size_t i = 0; i < weight.input_order.size(); ++i) {
      if (weight.input_order[i] >= 0) values[weight.input_order[i]] = stored[i];
    }
    return;
  }
  const FormatKernels& format = context.format(weight.dtype);
  const std::size_t unit = static_cast<std::size_t>(format.group) * format.stored_size;
  const std::size_t steps = weight.depth / format.group;
  auto* row = workspace.reserve<std::byte>(steps * unit);
  (unit == 4 ? gather_lane<4> : gather_lane<2>)(panel + lane * unit, steps, weight.panel_width, row);
  convert(row, weight.dtype, reinterpret_cast<std::byte*>(values), DType::kFloat32, weight.depth);
}

}  // namespace outrider::cpu
