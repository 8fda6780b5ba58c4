#include "outrider/kernel_benchmark.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <vector>

#include "base/stopwatch.h"
#include "device/open_device.h"
#include "device/scratch.h"
#include "engine/loaded_model.h"
#include "models/dummy_tensor.h"

namespace outrider {
namespace {

constexpr int kHidden = 2048;
constexpr int kInner = 8192;
constexpr int kHeads = 32;
constexpr int kHeadDim = 64;
constexpr int kBlockSize = 16;
// Each pass reads this much, so that no cache holds it.
constexpr std::int64_t kPassBytes = std::int64_t{400} << 20;
constexpr int kTrials = 5;

struct NamedFormat {
  const char* name;
  DType dtype;
  std::optional<BlockFormat> blocks;
};

const NamedFormat kWeightFormats[] = {{"bfloat16", DType::kBFloat16},
                                      {"int8", DType::kBFloat16, BlockFormat{8, 128, false}},
                                      {"int5", DType::kBFloat16, BlockFormat{5, 64, true}},
                                      {"int4", DType::kBFloat16, BlockFormat{4, 64, true}}};
const NamedFormat kCacheFormats[] = {{"bfloat16", DType::kBFloat16}, {"int8", DType::kInt8}, {"fp8", DType::kFloat8E4M3}};

class KernelBenchmark {
 public:
  KernelBenchmark(Device& device, const std::function<void(const KernelTiming&)>& report)
      : device_(device), report_(report), narrow_(device), wide_(device) {}

  // Gated MLPs, which hold most of a model's weights.
  void matmul(const NamedFormat& format) {
    const WeightSpec up{{{dummy_tensor("gate", {kInner, kHidden})}, {dummy_tensor("up", {kInner, kHidden})}}, true, format.dtype, format.blocks};
    const WeightSpec down{{{dummy_tensor("down", {kHidden, kInner})}}, false, format.dtype, format.blocks};
    const std::int64_t layer_bytes = device_.weight_bytes(up) + device_.weight_bytes(down);
    std::vector<std::unique_ptr<Weight>> weights;
    for (std::int64_t bytes = 0; bytes < kPassBytes; bytes += layer_bytes) {
      weights.push_back(device_.load_weight(up));
      weights.push_back(device_.load_weight(down));
    }
    measure_limits(format);
    for (const int rows : {1, 2, 4, 6, 8, 16, 32, 512}) {
      const int layers = rows > 32 ? 1 : static_cast<int>(weights.size()) / 2;
      const Rows hidden = filled(narrow_, rows, kHidden);
      const Rows inner = wide_.rows(rows, kInner);
      time({"matmul", format.name, rows}, static_cast<double>(layers * layer_bytes), 6.0 * layers * rows * kHidden * kInner, [&] {
        for (std::size_t layer = 0; layer < static_cast<std::size_t>(layers); ++layer) {
          device_.linear({hidden, NormOp{.epsilon = 1}, weights[2 * layer].get(), Activation::kSilu, false, inner});
          device_.linear({inner, {}, weights[2 * layer + 1].get(), Activation::kNone, true, hidden});
        }
      });
    }
  }

  // The last rows of a long sequence.
  void attention(const NamedFormat& format) {
    constexpr int kLength = 4096;
    CacheShape shape{1, kHeads, kHeadDim, format.dtype};
    const std::int64_t layer_bytes = device_.bytes_per_slot(shape) * kLength;
    shape.layers = static_cast<int>(kPassBytes / layer_bytes);
    const auto cache = device_.make_cache(shape, kLength);
    const Rows all = filled(wide_, kLength, kHeads * kHeadDim);
    for (int layer = 0; layer < shape.layers; ++layer) {
      device_.write_cache(last_rows(kLength, kLength), {.queries = all, .keys = all, .values = all, .cache = cache.get(), .layer = layer});
    }
    measure_limits(format.dtype == DType::kBFloat16 ? format : NamedFormat{"", DType::kFloat32});
    for (const int rows : {1, 8, 512}) {
      const int layers = rows > 32 ? 1 : shape.layers;
      const StepPlan plan = last_rows(rows, kLength);
      const Rows output = narrow_.rows(rows, all.width);
      const double pairs = rows * (kLength - (rows - 1) / 2.0);
      time({"attention", format.name, rows}, static_cast<double>(layers * layer_bytes), 4 * pairs * all.width * layers, [&] {
        for (int layer = 0; layer < layers; ++layer) device_.attend(plan, {all.slice(0, rows), cache.get(), layer, 0.125F, 0, output});
      });
    }
  }

 private:
  static StepPlan last_rows(int rows, int length) {
    std::vector<int> blocks(length / kBlockSize);
    std::iota(blocks.begin(), blocks.end(), 0);
    StepPlan plan{.block_size = kBlockSize};
    plan.add_sequence(blocks);
    plan.add_chain(std::vector<TokenId>(rows), length - rows);
    return plan;
  }

  Rows filled(Scratch& scratch, int rows, int width) {
    const Rows matrix = scratch.rows(rows, width);
    device_.upload(dummy_tensor("input", {rows, width}).to_floats(), matrix);
    return matrix;
  }

  void measure_limits(const NamedFormat& format) {
    bandwidth_ = device_.measure_bandwidth();
    arithmetic_ = device_.measure_arithmetic(format.dtype, format.blocks);
  }

  // Like the limits, it is the best of several trials.
  void time(KernelTiming timing, double bytes, double operations, const std::function<void()>& pass) {
    timing.seconds = std::numeric_limits<double>::infinity();
    for (int trial = 0; trial < kTrials; ++trial) {
      const Stopwatch stopwatch;
      pass();
      timing.seconds = std::min(timing.seconds, stopwatch.seconds());
    }
    timing.bytes_per_second = bytes / timing.seconds;
    timing.operations_per_second = operations / timing.seconds;
    timing.bandwidth_limit = bandwidth_;
    timing.arithmetic_limit = arithmetic_;
    report_(timing);
  }

  Device& device_;
  const std::function<void(const KernelTiming&)>& report_;
  Scratch narrow_;
  Scratch wide_;
  double bandwidth_ = 0;
  double arithmetic_ = 0;
};

}  // namespace

std::string benchmark_kernels(const EngineOptions& options, const std::string& filter,
                              const std::function<void(const KernelTiming&)>& report) {
  const std::unique_ptr<Device> device = open_device({.threads = choose_threads(options)});
  KernelBenchmark benchmark(*device, report);
  const auto is_wanted = [&](const std::string& kernel, const NamedFormat& format) {
    return (kernel + " " + format.name).find(filter) != std::string::npos;
  };
  for (const NamedFormat& format : kWeightFormats) {
    if (is_wanted("matmul", format)) benchmark.matmul(format);
  }
  for (const NamedFormat& format : kCacheFormats) {
    if (is_wanted("attention", format)) benchmark.attention(format);
  }
  return device->kernels();
}

}  // namespace outrider
