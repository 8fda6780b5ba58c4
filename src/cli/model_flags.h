#pragma once

#include <span>
#include <string>

#include "outrider/option_table.h"

namespace outrider::cli {

// Reads the options of `outrider serve`, and starts the log. One error names all that can be refused without a model.
Configuration read_serve_flags(std::span<const std::string> arguments);

// The same for another command that loads a model itself.
Configuration read_model_flags(std::span<const std::string> arguments);

}  // namespace outrider::cli
