#include "bench/kernel_benchmark.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/rounding.h"
#include "base/stopwatch.h"
#include "models/weights/dummy_tensor.h"

namespace outrider::bench {
namespace {

constexpr int kBlockSize = 16;
// With more rows, arithmetic is the limit, and one layer is enough.
constexpr int kMostFewRows = 32;
constexpr int kTrials = 5;
// Long enough that starting a GPU and waiting for it hardly count.
constexpr double kTrialSeconds = 0.005;

// Only files bring these formats, so there is no quantizer for them. What the codes are does not change the time.
CodedMatrix made_up_codes(const BlockFormat& format, int outputs, int inputs) {
  CodedMatrix matrix{format, outputs, inputs, inputs};
  matrix.read = [=](int first, int count, std::uint8_t* codes, GroupGrid* grids) {
    const auto middle = static_cast<std::int16_t>(format.is_centered() ? 1 << (format.bits - 1) : 0);
    for (int i = 0; i < count * inputs; ++i) codes[i] = (first + i) * 2654435761U >> (32 - format.bits);
    std::fill_n(grids, count * inputs / format.group, GroupGrid{.scale = 0x1p-14F, .zero = middle});
  };
  return matrix;
}

WeightSpec::Part made_up_part(const NamedFormat& format, const char* name, int outputs, int inputs) {
  if (!format.is_given) return {dummy_tensor(name, {outputs, inputs})};
  const CodedMatrix codes = made_up_codes(format.blocks.value(), outputs, inputs);
  return {codes.dequantized(name), {}, codes};
}

PagedBatch last_rows(int rows, int length, const IntBuffer& table) {
  ForwardBatch batch;
  batch.add_sequence({});
  batch.add_chain(std::vector<TokenId>(rows), length - rows);
  return {batch, {{table.get(), kBlockSize}}, nullptr};
}

}  // namespace

KernelBenchmark::KernelBenchmark(Device& device, const LayerShape& shape, std::int64_t pass_bytes, FigureSink sink)
    : device_(device),
      shape_(shape),
      pass_bytes_(pass_bytes),
      sink_(std::move(sink)),
      inputs_(device),
      outputs_(device) {}

void KernelBenchmark::matmul(const NamedFormat& format, const std::vector<int>& row_counts) {
  const int narrow = shape_.hidden, wide = shape_.inner;
  // As at a start, a group is halved until it divides the inputs.
  std::optional<BlockFormat> blocks = format.blocks;
  while (blocks && std::gcd(narrow, wide) % blocks->group != 0) blocks->group /= 2;
  const WeightSpec up{{made_up_part(format, "gate", wide, narrow), made_up_part(format, "up", wide, narrow)},
                      true,
                      format.dtype,
                      blocks};
  const WeightSpec down{{made_up_part(format, "down", narrow, wide)}, false, format.dtype, blocks};
  const std::int64_t layer_bytes = device_.weight_bytes(up) + device_.weight_bytes(down);
  std::vector<std::unique_ptr<Weight>> ups, downs;
  for (std::int64_t bytes = 0; bytes < pass_bytes_; bytes += layer_bytes) {
    ups.push_back(device_.load_weight(up));
    downs.push_back(device_.load_weight(down));
  }
  Figure figure = with_limits("matmul", format, format);
  for (const int rows : row_counts) {
    const int layers = rows > kMostFewRows ? 1 : static_cast<int>(ups.size());
    const Rows hidden = filled(inputs_, rows, narrow);
    const Rows inner = outputs_.rows(rows, wide, device_.input_type(down));
    figure.rows = rows;
    figure.bytes = static_cast<double>(layers * layer_bytes);
    figure.operations = 6.0 * layers * rows * narrow * wide;
    time(figure, format, hidden, [&] {
      for (int layer = 0; layer < layers; ++layer) {
        device_.run(LinearOp{hidden, NormOp{.epsilon = 1}, ups[layer].get(), Activation::kSilu, false, inner});
        device_.run(LinearOp{inner, {}, downs[layer].get(), Activation::kNone, true, hidden});
      }
    });
  }
}

void KernelBenchmark::attention(const NamedFormat& format, int length, const std::vector<int>& row_counts) {
  CacheShape shape{1, shape_.kv_heads, shape_.head_dim(), format.dtype};
  const std::int64_t layer_bytes = device_.bytes_per_slot(shape) * length;
  shape.layers = static_cast<int>(divide_up(pass_bytes_, layer_bytes));
  const auto cache = device_.make_cache(shape, length);
  std::vector<int> blocks(length / kBlockSize);
  std::iota(blocks.begin(), blocks.end(), 0);
  const IntBuffer table = upload_ints(device_, blocks);
  const Rows keys = filled(inputs_, length, shape_.key_width());
  const PagedBatch whole = last_rows(length, length, table);
  for (int layer = 0; layer < shape.layers; ++layer) {
    device_.run(CacheWriteOp{
        .queries = keys, .keys = keys, .values = keys, .cache = cache.get(), .layer = layer, .batch = &whole});
  }
  device_.synchronize();
  // Tensor cores get an 8-bit cache in 16 bits. The CPU multiplies int8 as integers, and FP8 as float32.
  NamedFormat multiplied = kBfloat16;
  if (device_.memory().is_host && format.dtype != DType::kBFloat16)
    multiplied = format.dtype == DType::kInt8 ? kInt8Weights : NamedFormat{"", DType::kFloat32};
  Figure figure = with_limits("attention", format, multiplied);
  const float scale = 1 / std::sqrt(static_cast<float>(shape.head_dim));
  for (const int rows : row_counts) {
    const int layers = rows > kMostFewRows ? 1 : shape.layers;
    const PagedBatch batch = last_rows(rows, length, table);
    const Rows queries = filled(inputs_, rows, shape_.hidden);
    const Rows output = outputs_.rows(rows, shape_.hidden);
    const double pairs = rows * (length - (rows - 1) / 2.0);
    figure.rows = rows;
    figure.bytes = static_cast<double>(layers * layer_bytes);
    figure.operations = 4 * pairs * shape_.hidden * layers;
    time(figure, multiplied, output, [&] {
      for (int layer = 0; layer < layers; ++layer)
        device_.run(AttentionOp{queries, cache.get(), layer, scale, 0, output, 0, nullptr, &batch});
    });
  }
}

Rows KernelBenchmark::filled(Scratch& scratch, int rows, int width) {
  const Rows matrix = scratch.rows(rows, width);
  device_.upload(dummy_tensor("input", {rows, width}).to_floats(), matrix);
  return matrix;
}

Figure KernelBenchmark::with_limits(const char* kernel, const NamedFormat& format,
                                    const NamedFormat& multiplied) const {
  return {.name = fmt::format("{} {}", kernel, format.name),
          .bandwidth = device_.measure_bandwidth(),
          .arithmetic = device_.measure_arithmetic(multiplied.dtype, multiplied.blocks)};
}

// Like the limits, it is the best of several trials.
void KernelBenchmark::time(Figure figure, const NamedFormat& multiplied, Rows result,
                           const std::function<void()>& pass) const {
  const auto seconds_a_pass = [&](int passes) {
    const Stopwatch stopwatch;
    for (int i = 0; i < passes; ++i) pass();
    device_.synchronize();
    return stopwatch.seconds() / passes;
  };
  pass();
  figure.note_result(device_.download(result));
  figure.seconds = seconds_a_pass(1);
  const auto passes = static_cast<int>(std::ceil(kTrialSeconds / figure.seconds));
  for (int trial = 1; trial < kTrials; ++trial) figure.seconds = std::min(figure.seconds, seconds_a_pass(passes));
  // A shared machine's speed wanders, so the limit that binds is measured again.
  if (figure.bandwidth_share() > figure.arithmetic_share()) {
    figure.bandwidth = std::max(figure.bandwidth, device_.measure_bandwidth());
  } else {
    figure.arithmetic = std::max(figure.arithmetic, device_.measure_arithmetic(multiplied.dtype, multiplied.blocks));
  }
  sink_(figure);
}

}  // namespace outrider::bench
