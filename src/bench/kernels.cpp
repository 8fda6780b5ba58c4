#include <fmt/core.h>

#include <cstdio>

#include "base/error.h"
#include "base/host.h"
#include "bench/benchmarks.h"
#include "bench/flags.h"
#include "bench/kernel_benchmark.h"
#include "checkpoint/gguf/types.h"
#include "device/open_device.h"

namespace outrider::bench {
namespace {

constexpr LayerShape kLayerOf2B{.hidden = 2048, .inner = 8192, .heads = 32, .kv_heads = 32};
constexpr LayerShape kLayerOfQwen7B{.hidden = 3584, .inner = 18944, .heads = 28, .kv_heads = 4};
constexpr int kShortContext = 4096;
constexpr int kLongContext = 32000;

void print_kernel(const Figure& figure) {
  if (!figure.failure.empty()) fail("{} of {} rows failed: {}", figure.name, figure.rows, figure.failure);
  fmt::print("{:<19}{:>5}{:>9.2f}{:>8.1f}{:>5.0f}% of {:<5.0f}{:>8.0f}{:>5.0f}% of {:.0f}\n", figure.name, figure.rows,
             1e3 * figure.seconds, figure.bytes / figure.seconds / 1e9, 100 * figure.bandwidth_share(),
             figure.bandwidth / 1e9, figure.operations / figure.seconds / 1e9, 100 * figure.arithmetic_share(),
             figure.arithmetic / 1e9);
  std::fflush(stdout);
}

}  // namespace

void kernels(std::span<const std::string> arguments) {
  Flags flags(arguments);
  const std::string kind = flags.text({"device"}, "auto", "auto, cpu or cuda");
  const int threads = flags.count({"threads"}, usable_cores(), 1, "Threads");
  const std::string filter = flags.text(
      {"filter"}, "", "Only the lines that begin so, such as 'matmul int4'. A GGUF type needs all of 'matmul Q2_K'");
  const bool is_long = flags.is_set("long", "Qwen2.5-7B's shapes instead, with 32,000 tokens for attention");
  if (flags.show_help("kernels [OPTIONS]\n\nTimes the hot kernels at the shapes of a 2B model, beside limits measured "
                      "on the spot."))
    return;
  flags.refuse_the_rest();

  const std::unique_ptr<Device> device = open_device({.threads = threads, .kind = kind});
  fmt::print("{} kernels{}\n", device->kernels(),
             device->memory().is_host ? fmt::format(" on {} threads", threads) : "");
  fmt::print("{:<19}{:>5}{:>9}{:>8}{:>23}\n", "kernel and format", "rows", "ms", "GB/s", "Gop/s");
  KernelBenchmark benchmark(*device, is_long ? kLayerOfQwen7B : kLayerOf2B, kUncachedBytes, print_kernel);
  const auto is_wanted = [&](const std::string& kernel, const NamedFormat& format) {
    return (kernel + " " + format.name).starts_with(filter);
  };
  std::vector<NamedFormat> formats{kBfloat16, kFloat8Weights, kInt8Weights, kInt5Weights, kInt4Weights};
  // GGUF's types are so many that each must be asked for.
  if (const gguf::TensorType* type = gguf::type_named(filter.substr(filter.find(' ') + 1));
      type != nullptr && type->decode != nullptr)
    formats.push_back({type->name.data(), DType::kBFloat16, type->format, true});
  for (const NamedFormat& format : formats) {
    if (is_wanted("matmul", format)) benchmark.matmul(format, {1, 2, 4, 6, 8, 16, 32, 512});
  }
  for (const NamedFormat& format : {kBfloat16, kInt8Cache, kFloat8Cache}) {
    if (is_wanted("attention", format))
      benchmark.attention(format, is_long ? kLongContext : kShortContext, {1, 8, 512});
  }
}

}  // namespace outrider::bench
