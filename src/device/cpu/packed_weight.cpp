#include "device/cpu/packed_weight.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace outrider::cpu {
namespace {

// Consecutive rows of one part, and the lane of a panel where they start.
struct Piece {
  int part;
  int first_row;
  int rows;
  int lane;
};

std::vector<Piece> pieces_of_panel(const WeightSpec& spec, const PackedWeight& weight, int panel) {
  const int begin = panel * weight.outputs_per_panel;
  const int end = std::min(begin + weight.outputs_per_panel, weight.outputs);
  if (spec.gated) return {{0, begin, end - begin, 0}, {1, begin, end - begin, weight.outputs_per_panel}};
  std::vector<Piece> pieces;
  int offset = 0;
  for (int part = 0; part < std::ssize(spec.parts); ++part) {
    const auto rows = static_cast<int>(spec.parts[part].matrix.shape[0]);
    const int from = std::max(begin, offset);
    const int to = std::min(end, offset + rows);
    if (from < to) pieces.push_back({part, from - offset, to - from, from - begin});
    offset += rows;
  }
  return pieces;
}

// [lanes][steps] to [steps][lanes], in 4 x 4 blocks. A unit is one lane's group of values.
template <typename Unit>
void interleave(const std::byte* source, int lanes, int steps, std::byte* target) {
  typedef Unit Quad __attribute__((vector_size(4 * sizeof(Unit))));
  for (std::ptrdiff_t band = 0; band < steps; band += 16) {
    for (std::ptrdiff_t lane = 0; lane < lanes; lane += 4) {
      for (std::ptrdiff_t step = band; step < std::min<std::ptrdiff_t>(band + 16, steps); step += 4) {
        const auto row = [&](int index) {
          Quad quad;
          std::memcpy(&quad, source + ((lane + index) * steps + step) * sizeof(Unit), sizeof quad);
          return quad;
        };
        const auto put = [&](int index, Quad quad) {
          std::memcpy(target + ((step + index) * lanes + lane) * sizeof(Unit), &quad, sizeof quad);
        };
        const Quad ab_low = __builtin_shufflevector(row(0), row(1), 0, 4, 1, 5);
        const Quad ab_high = __builtin_shufflevector(row(0), row(1), 2, 6, 3, 7);
        const Quad cd_low = __builtin_shufflevector(row(2), row(3), 0, 4, 1, 5);
        const Quad cd_high = __builtin_shufflevector(row(2), row(3), 2, 6, 3, 7);
        put(0, __builtin_shufflevector(ab_low, cd_low, 0, 1, 4, 5));
        put(1, __builtin_shufflevector(ab_low, cd_low, 2, 3, 6, 7));
        put(2, __builtin_shufflevector(ab_high, cd_high, 0, 1, 4, 5));
        put(3, __builtin_shufflevector(ab_high, cd_high, 2, 3, 6, 7));
      }
    }
  }
}

// Reads a piece as rows of `weight.depth` values of the weight's type.
void read_piece(const HostTensor& matrix, const Piece& piece, const PackedWeight& weight, Workspace& workspace,
                std::byte* target) {
  const std::size_t source_row = weight.inputs * size_of(matrix.dtype);
  const std::size_t target_row = weight.depth * size_of(weight.dtype);
  const std::size_t bytes = piece.rows * source_row;
  if (matrix.dtype == weight.dtype && source_row == target_row) {
    matrix.read(piece.first_row * source_row, {target, bytes});
    return;
  }
  auto* source = workspace.reserve<std::byte>(bytes);
  matrix.read(piece.first_row * source_row, {source, bytes});
  for (int row = 0; row < piece.rows; ++row) {
    convert(source + row * source_row, matrix.dtype, target + row * target_row, weight.dtype, weight.inputs);
  }
}

std::vector<float> pack_bias(const WeightSpec& spec, const PackedWeight& weight, int panel_width) {
  if (std::ranges::none_of(spec.parts, [](const auto& part) { return part.bias.has_value(); })) return {};
  std::vector<std::vector<float>> biases;
  for (const WeightSpec::Part& part : spec.parts) {
    biases.push_back(part.bias ? part.bias->to_floats() : std::vector<float>(part.matrix.shape[0]));
  }
  std::vector<float> packed(static_cast<std::size_t>(weight.panels) * panel_width);
  for (int panel = 0; panel < weight.panels; ++panel) {
    for (const Piece& piece : pieces_of_panel(spec, weight, panel)) {
      std::copy_n(&biases[piece.part][piece.first_row], piece.rows, &packed[panel * panel_width + piece.lane]);
    }
  }
  return packed;
}

}  // namespace

std::unique_ptr<PackedWeight> lay_out_weight(const Context& context, const WeightSpec& spec) {
  const FormatKernels& format = context.format(spec.dtype);
  const int width = context.kernels.panel_width;
  auto weight = std::make_unique<PackedWeight>();
  for (const auto& [matrix, bias] : spec.parts) {
    if (!is_plain_float(matrix.dtype)) {
      fail("tensor {} holds {} values; use a checkpoint in bfloat16, float16 or float32", matrix.name,
           name_of(matrix.dtype));
    }
    weight->outputs += static_cast<int>(matrix.shape[0]);
  }
  if (spec.gated) weight->outputs /= 2;
  weight->inputs = static_cast<int>(spec.parts.front().matrix.shape[1]);
  weight->dtype = spec.dtype;
  weight->gated = spec.gated;
  weight->depth = round_up(weight->inputs, kDepthAlignment);
  weight->outputs_per_panel = spec.gated ? width / 2 : width;
  weight->panels = divide_up(weight->outputs, weight->outputs_per_panel);
  const std::size_t row_bytes = static_cast<std::size_t>(weight->depth) * format.stored_size;
  weight->panel_bytes = row_bytes * width;
  weight->bytes = static_cast<std::int64_t>(weight->panel_bytes * weight->panels);
  return weight;
}

std::unique_ptr<PackedWeight> pack_weight(Context& context, WeightArena& arena, const WeightSpec& spec) {
  const FormatKernels& format = context.format(spec.dtype);
  const int width = context.kernels.panel_width;
  std::unique_ptr<PackedWeight> weight = lay_out_weight(context, spec);
  const std::size_t row_bytes = weight->panel_bytes / width;
  weight->data = arena.allocate(weight->bytes);
  weight->bias = pack_bias(spec, *weight, width);

  const auto transpose = format.group * format.stored_size == 4 ? interleave<std::uint32_t> : interleave<std::uint16_t>;
  context.pool.run(weight->panels, [&](int panel, int thread) {
    Context::PerThread& scratch = context.per_thread[thread];
    auto* rows = scratch.bytes.reserve<std::byte>(weight->panel_bytes);
    if (weight->depth != weight->inputs || panel == weight->panels - 1) std::memset(rows, 0, weight->panel_bytes);
    for (const Piece& piece : pieces_of_panel(spec, *weight, panel)) {
      read_piece(spec.parts[piece.part].matrix, piece, *weight, scratch.gathered, rows + piece.lane * row_bytes);
    }
    transpose(rows, width, weight->depth / format.group, weight->data.get() + panel * weight->panel_bytes);
  });
  return weight;
}

void unpack_output(const Context& context, const PackedWeight& weight, int output, Workspace& workspace,
                   float* values) {
  const FormatKernels& format = context.format(weight.dtype);
  const std::size_t unit = static_cast<std::size_t>(format.group) * format.stored_size;
  const int steps = weight.depth / format.group;
  const std::byte* lane = weight.panel(output / weight.outputs_per_panel) + output % weight.outputs_per_panel * unit;
  auto* row = workspace.reserve<std::byte>(steps * unit);
  if (unit == 4) {
    for (std::size_t step = 0; step < steps * 4U; step += 4)
      std::memcpy(row + step, lane + step * weight.outputs_per_panel, 4);
  } else {
    for (std::size_t step = 0; step < steps * 2U; step += 2)
      std::memcpy(row + step, lane + step * weight.outputs_per_panel, 2);
  }
  convert(row, weight.dtype, reinterpret_cast<std::byte*>(values), DType::kFloat32, weight.inputs);
}

}  // namespace outrider::cpu
