#pragma once

#include <span>
#include <string>

#include "outrider/option_table.h"

namespace outrider::cli {

// Sets the log's level, and names the options that have no effect.
void start_log(const Configuration& config);

// Reads the options of `outrider serve` for a command that loads a model itself, and starts the log.
Configuration read_model_flags(std::span<const std::string> arguments);

}  // namespace outrider::cli
