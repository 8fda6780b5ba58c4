#include "device/cuda/kernels/norm.h"
#include "device/cuda/kernels/operands.h"
#include "device/cuda/kernels/rows.h"
#include "device/cuda/kernels/weight_codes.h"
#include "device/cuda/kernels/weight_indices.h"

// In all that have rows, a block takes one.
namespace outrider::cuda {
namespace {

constexpr int kSummingThreads = 256;
constexpr int kWritingBlocks = 4;
constexpr int kWritingThreads = 2 * kWarp;

__device__ __forceinline__ float* own_row(const Rows& rows) { return rows.row(block_index()); }

__device__ __forceinline__ Normalizer row_normalizer(const NormView& norm, const Rows& rows) {
  return {norm, rows.width, [&](const auto& term) {
            float sum = 0;
            for_each_value(
                rows.width, [&](int i) { return load_value(rows, block_index(), i); },
                [&](int /*i*/, float value) { sum += term(value); });
            return reduce_block(sum, Add{});
          }};
}

__global__ void __launch_bounds__(kMostThreads) normalize_kernel(const NormalizeArgs args) {
  const float* input = own_row(args.input);
  float* output = own_row(args.output);
  const Normalizer normalized = row_normalizer(args.norm, args.input);
  for_each_value(
      args.input.width, [&](int i) { return normalized(input[i], i); },
      [&](int i, float value) { output[i] = activated(value, static_cast<Activation>(args.activation)); });
}

__global__ void __launch_bounds__(kMostThreads) multiply_rows_kernel(const MultiplyArgs args) {
  const float* input = own_row(args.input);
  const float* factors = own_row(args.factors);
  float* output = own_row(args.output);
  const int run = args.input.width / args.factors.width;
  for_each_value(
      args.input.width,
      [&](int i) {
        const float product = input[i] * activated(factors[i / run], static_cast<Activation>(args.activation));
        return args.accumulate != 0 ? output[i] + product : product;
      },
      [&](int i, float value) { output[i] = value; });
}

// A NaN stays one.
__global__ void __launch_bounds__(kMostThreads) clamp_kernel(const ClampArgs args) {
  const float* input = own_row(args.input);
  float* output = own_row(args.output);
  for_each_value(
      args.input.width, [&](int i) { return input[i] < args.least ? args.least : input[i]; },
      [&](int i, float value) { output[i] = value > args.most ? args.most : value; });
}

template <typename T>
__global__ void __launch_bounds__(kMostThreads, 1) prepare_kernel(const PrepareArgs args) {
  const int width = args.input.width;
  const Normalizer normalized = row_normalizer(args.norm, args.input);
  const auto load = [&](int i) { return normalized(load_value(args.input, block_index(), i), i); };
  float factor = 1;
  if constexpr (std::is_same_v<T, __half>) {
    unsigned largest = 0;
    for_each_value(width, load, [&](int /*i*/, float value) { largest = max(largest, magnitude_bits(value)); });
    factor = float16_factor(largest);
  }

  const ExpertView own = args.experts != nullptr ? args.experts[args.row_experts[blockIdx.x]]
                                                 : ExpertView{nullptr, args.input_order, args.bias};
  const std::size_t first = static_cast<std::size_t>(blockIdx.x) * args.depth;
  for_each_value(
      args.depth,
      [&](int i) {
        const int source = own.input_order != nullptr ? own.input_order[i] : i;
        return source >= 0 && source < width ? load(source) : 0;
      },
      [&](int i, float value) {
        reinterpret_cast<T*>(args.operands)[first + i] = narrow<T>(value * factor);
        if (std::is_same_v<T, __half> && args.float8_operands != nullptr)
          args.float8_operands[first + float8_place(i)] = static_cast<std::byte>(float8_operands(value * factor, 0));
      });
  if (thread_index() == 0) args.finishes[blockIdx.x] = {nullptr, own.bias, nullptr, 1 / factor, 0};
}

// Without rounding the product to float16.
__device__ __forceinline__ float read_weight(const WeightLayout& layout, const std::byte* panel, int lane, int input) {
  const auto word_at = [&](int offset) { return *reinterpret_cast<const unsigned short*>(panel + offset); };
  if (!layout.is_quantized()) {
    const int offset = layout.float_offset(lane, input);
    if (layout.operand == Element::kFloat32) return *reinterpret_cast<const float*>(panel + offset);
    return layout.operand == Element::kFloat16 ? half_value(word_at(offset))
                                               : __uint_as_float(unsigned{word_at(offset)} << 16);
  }
  if (layout.is_indexed()) {
    const GroupCodes group = group_of(layout, panel, lane, input);
    const int index = input % CodebookLayout::kGroupDepth;
    return half_value(look_up_pair<4>(group.code(index), layout.levels)) * group.scale(index);
  }
  const auto read = [&](BitField field, int bits) {
    return word_at(layout.word_offset(lane, input, field.plane)) >> field.shift & ((1 << bits) - 1);
  };
  const int strip = lane / kTile;
  const int step = input / kTile % kSteps;
  const int low = low_bits(layout.bits);
  int code = read(low_field(layout.bits, strip, step), low);
  if (layout.bits > low) code |= read(high_field(layout.bits, strip, step), layout.bits - low) << low;
  const unsigned grid = grid_of(layout, panel, lane, input);
  if (layout.is_float8 != 0) return half_value(widen_float8_pair(code)) * half_value(grid);
  const float level = layout.has_levels != 0 ? half_value(look_up_pair<4>(code, layout.levels))
                                             : static_cast<float>(code - (1 << (layout.bits - 1)));
  return level * half_value(grid) + half_value(grid >> 16);
}

__global__ void __launch_bounds__(kMostThreads) embed_kernel(const EmbedArgs args) {
  const int index = args.tokens[blockIdx.x].resolve(args.futures) - args.first_token;
  const bool is_held = index >= 0 && index < args.layout.outputs;
  if (!is_held && args.clears == 0) return;
  float* output = own_row(args.output);
  for (int i = thread_index(); i < args.layout.inputs; i += block_threads()) {
    const int input = args.input_order != nullptr ? args.input_order[i] : i;
    if (input < 0) continue;
    float value = 0;
    if (is_held) {
      const std::byte* panel = args.weights + index / kPanelLanes * args.layout.panel_bytes();
      value += read_weight(args.layout, panel, index % kPanelLanes, i) * args.scale;
    }
    output[input] = value;
  }
}

__global__ void __launch_bounds__(kMostThreads) rotation_kernel(const RotationArgs args) {
  const FutureInt* positions = args.positions + block_index() * args.row_positions;
  const float amplitude = args.amplitude;
  const int pairs = args.output.width / 2;
  float* cosines = own_row(args.output);
  for (int pair = thread_index(); pair < pairs; pair += block_threads()) {
    const int position = positions[args.axes != nullptr ? args.axes[pair] : 0].resolve(args.futures);
    const float angle = static_cast<float>(first_of_last_run(position, args.run)) * args.frequencies[pair];
    cosines[pair] = amplitude * cosf(angle);
    cosines[pairs + pair] = amplitude * sinf(angle);
  }
}

__global__ void __launch_bounds__(kMostThreads) scale_queries_kernel(const ScaleQueriesArgs args) {
  const int periods = args.positions[blockIdx.x].resolve(args.futures) / args.period;
  const float factor = 1 + args.beta * logf(static_cast<float>(1 + periods));
  float* values = own_row(args.queries);
  for_each_value(
      args.queries.width, [&](int i) { return values[i] * factor; }, [&](int i, float value) { values[i] = value; });
}

template <typename Word>
__device__ __forceinline__ void copy_row(const MoveArgs& args, int from, int to) {
  const Word* source = args.source.row<Word>(from);
  Word* target = args.target.row<Word>(to);
#pragma unroll 4
  for (int i = thread_index(); i < args.source.width; i += block_threads()) target[i] = source[i];
}

__global__ void __launch_bounds__(kMostThreads) move_kernel(const MoveArgs args) {
  int from = args.rows != nullptr ? args.rows[blockIdx.x] : block_index();
  if (args.future_rows != nullptr) from = args.future_rows[blockIdx.x].resolve(args.futures);
  if (from < 0) return;
  const int to = args.target_rows != nullptr ? args.target_rows[blockIdx.x] : block_index();
  if (args.accumulate == 0)
    return args.source.element_bytes() == 2 ? copy_row<unsigned short>(args, from, to)
                                            : copy_row<unsigned>(args, from, to);
  const float* source = args.source.row(from);
  float* target = args.target.row(to);
  for_each_value(
      args.source.width, [&](int i) { return source[i] + target[i]; }, [&](int i, float value) { target[i] = value; });
}

// A thread takes a column.
__global__ void __launch_bounds__(kSummingThreads) sum_kernel(const MoveArgs args) {
  const int column = block_index() * kSummingThreads + thread_index();
  if (column >= args.source.width) return;
  float sum = args.target.row(0)[column];
#pragma unroll 4
  for (int row = 0; row < args.source.count; ++row) sum += args.source.row(row)[column];
  args.target.row(0)[column] = sum;
}

__global__ void __launch_bounds__(kWritingThreads) write_ints_kernel(const WriteIntsArgs args) {
  const DeviceSpan<WriteIntsOp::Write> writes = *args.writes;
  for (int i = block_index() * kWritingThreads + thread_index(); i < writes.size; i += kWritingBlocks * kWritingThreads)
    *writes.data[i].target = writes.data[i].value;
}

}  // namespace

Launch normalize_rows(const NormalizeArgs& args) {
  return {&normalize_kernel, dim3(args.input.count), threads_for_row(args.input.width), kReductionBytes, args};
}

Launch multiply_rows(const MultiplyArgs& args) {
  return {&multiply_rows_kernel, dim3(args.input.count), threads_for_row(args.input.width), 0, args};
}

Launch clamp_rows(const ClampArgs& args) {
  return {&clamp_kernel, dim3(args.input.count), threads_for_row(args.input.width), 0, args};
}

Launch prepare_inputs(const PrepareArgs& args) {
  const auto kernel = with_operand(args.operand, [](auto operand) { return &prepare_kernel<decltype(operand)>; });
  return {kernel, dim3(args.input.count), threads_for_row(args.input.width), kReductionBytes, args};
}

Launch embed_rows(const EmbedArgs& args) {
  return {&embed_kernel, dim3(args.output.count), threads_for_row(args.layout.inputs), 0, args};
}

Launch rotation_rows(const RotationArgs& args) {
  return {&rotation_kernel, dim3(args.output.count), threads_for_row(2 * args.output.width), 0, args};
}

Launch scale_queries(const ScaleQueriesArgs& args) {
  return {&scale_queries_kernel, dim3(args.queries.count), threads_for_row(args.queries.width), 0, args};
}

Launch move_rows(const MoveArgs& args) {
  return {&move_kernel, dim3(args.count), threads_for_row(args.source.width), 0, args};
}

Launch sum_rows(const MoveArgs& args) {
  return {&sum_kernel, dim3(divide_up(args.source.width, kSummingThreads)), kSummingThreads, 0, args};
}

Launch write_ints(const WriteIntsArgs& args) {
  return {&write_ints_kernel, dim3(kWritingBlocks), kWritingThreads, 0, args};
}

}  // namespace outrider::cuda
