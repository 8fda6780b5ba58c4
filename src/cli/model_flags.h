#pragma once

#include <span>
#include <string>

#include "outrider/option_table.h"

namespace outrider::cli {

// Reads the options of `outrider serve` for a command that loads a model itself, and sets up the log.
Configuration read_model_flags(std::span<const std::string> arguments);

}  // namespace outrider::cli
