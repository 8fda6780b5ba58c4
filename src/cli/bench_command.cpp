#include <fmt/core.h>

#include <array>
#include <string_view>

#include "bench/benchmarks.h"
#include "cli/commands.h"

namespace outrider::cli {
namespace {

struct Benchmark {
  std::string_view name;
  std::string_view summary;
  void (*run)(std::span<const std::string> arguments);
};

constexpr std::array kBenchmarks{
    Benchmark{"latency", "One batch, from start to end", outrider::bench::latency},
    Benchmark{"throughput", "Many prompts at once", outrider::bench::throughput},
    Benchmark{"serve", "A running server, under load", outrider::bench::serve},
    Benchmark{"speculation", "Proposers, on your own prompts", outrider::bench::speculation},
    Benchmark{"kernels", "The hot kernels, against this machine's limits", outrider::bench::kernels}};

}  // namespace

void bench(std::span<const std::string> arguments) {
  const std::string name = arguments.empty() ? "" : arguments.front();
  for (const Benchmark& benchmark : kBenchmarks) {
    if (benchmark.name == name) return benchmark.run(arguments.subspan(1));
  }
  if (name != "-h" && name != "--help")
    throw UsageError("`outrider bench` takes latency, throughput, serve, speculation or kernels");
  fmt::print("Usage: outrider bench BENCHMARK [OPTIONS]\n\n");
  for (const Benchmark& benchmark : kBenchmarks) fmt::print("  {:<15}{}\n", benchmark.name, benchmark.summary);
}

}  // namespace outrider::cli
