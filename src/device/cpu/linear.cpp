#include <algorithm>

#include "device/cpu/operations.h"
#include "device/cpu/packed_weight.h"

namespace outrider::cpu {
namespace {

constexpr int kCacheLine = 64;
// Enough tasks that the last one leaves the other threads idle only briefly.
constexpr int kTasksPerThread = 8;
// Fewer row tiles than this would not hide the fetching of a panel.
constexpr int kFewestTilesPerTask = 6;

// Normalizes the rows and puts them in the type that the kernel multiplies, padded with zeros.
void prepare_input(Context& context, const LinearOp& op, const PackedWeight& weight, std::byte* input,
                   std::ptrdiff_t stride) {
  const FormatKernels& format = context.format(weight.dtype);
  context.for_each_row(op.input.count, weight.depth, [&](int row, int thread) {
    const float* values = op.input.row(row);
    if (op.norm || weight.depth != weight.inputs) {
      auto* staged = context.per_thread[thread].floats.reserve<float>(weight.depth);
      if (op.norm) {
        normalize_row(context, values, weight.inputs, *op.norm, staged);
      } else {
        std::copy_n(values, weight.inputs, staged);
      }
      std::fill(staged + weight.inputs, staged + weight.depth, 0.0F);
      values = staged;
    }
    format.to_input(values, weight.depth, input + row * stride);
  });
}

// All rows, unless there are too few panels to occupy the threads.
int rows_per_task(const Context& context, int rows, int panels) {
  const int tiles = divide_up(rows, context.kernels.tile_rows);
  const int wanted = divide_up(context.pool.threads() * kTasksPerThread, panels);
  const int bands = std::clamp(tiles / kFewestTilesPerTask, 1, wanted);
  return divide_up(tiles, bands) * context.kernels.tile_rows;
}

}  // namespace

void linear(Context& context, const LinearOp& op) {
  const auto& weight = static_cast<const PackedWeight&>(*op.weight);
  const FormatKernels& format = context.format(weight.dtype);
  const int rows = op.input.count;
  if (rows == 0) return;
  const std::ptrdiff_t stride =
      std::ptrdiff_t{divide_up(weight.depth * format.input_size, kCacheLine) | 1} * kCacheLine;
  auto* input = context.shared.reserve<std::byte>(rows * stride);
  prepare_input(context, op, weight, input, stride);

  const std::size_t width = context.kernels.panel_width;
  const int band = rows_per_task(context, rows, weight.panels);
  context.pool.run(divide_up(rows, band) * weight.panels, [&](int task, int thread) {
    const int panel = task % weight.panels;
    const int row = task / weight.panels * band;
    const int column = panel * weight.outputs_per_panel;
    format.multiply({.input = input + row * stride,
                     .input_stride = stride,
                     .rows = std::min(band, rows - row),
                     .panel = weight.panel(panel),
                     .depth = weight.depth,
                     .sums = context.per_thread[thread].floats.reserve<float>(band * width),
                     .bias = weight.bias.empty() ? nullptr : &weight.bias[panel * width],
                     .activation = op.activation,
                     .gated = weight.gated,
                     .accumulate = op.accumulate,
                     .output = op.output.row(row) + column,
                     .output_stride = op.output.stride,
                     .output_width = std::min(weight.outputs_per_panel, weight.outputs - column)});
  });
}

void embed(Context& context, const EmbedOp& op) {
  const auto& table = static_cast<const PackedWeight&>(*op.table);
  context.pool.run(static_cast<int>(op.tokens.size()), [&](int row, int thread) {
    Context::PerThread& scratch = context.per_thread[thread];
    auto* values = scratch.floats.reserve<float>(table.inputs);
    unpack_output(context, table, op.tokens[row], scratch.bytes, values);
    float* output = op.output.row(row);
    for (int i = 0; i < table.inputs; ++i) output[i] = (op.accumulate ? output[i] : 0) + values[i] * op.scale;
  });
}

}  // namespace outrider::cpu
