#include <fmt/core.h>

#include <array>
#include <string>

#include "bench/benchmarks.h"
#include "cli/command_table.h"
#include "cli/commands.h"

namespace outrider::cli {
namespace {

constexpr std::array kBenchmarks{
    Command{"latency", "One batch, from start to end", outrider::bench::latency},
    Command{"throughput", "Many prompts at once", outrider::bench::throughput},
    Command{"serve", "A running server, under load", outrider::bench::serve},
    Command{"speculation", "Proposers, on your own prompts", outrider::bench::speculation},
    Command{"kernels", "The hot kernels, against this machine's limits", outrider::bench::kernels}};

}  // namespace

void bench(std::span<const std::string> arguments) {
  const std::string name = arguments.empty() ? "" : arguments.front();
  if (const Command* benchmark = find_command(kBenchmarks, name)) return benchmark->run(arguments.subspan(1));
  if (name != "-h" && name != "--help")
    throw UsageError("`outrider bench` takes latency, throughput, serve, speculation or kernels");
  fmt::print("Usage: outrider bench BENCHMARK [OPTIONS]\n\n");
  print_commands(kBenchmarks);
}

}  // namespace outrider::cli
