#pragma once

#include <span>
#include <string>

// The subcommands of `outrider bench`. Each prints its result, or its help.
namespace outrider::bench {

void kernels(std::span<const std::string> arguments);
void latency(std::span<const std::string> arguments);
void throughput(std::span<const std::string> arguments);
void serve(std::span<const std::string> arguments);
void speculation(std::span<const std::string> arguments);

}  // namespace outrider::bench
