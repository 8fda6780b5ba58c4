#pragma once

#include <span>
#include <string>

#include "options/refusals.h"
#include "outrider/option_table.h"

namespace outrider::cli {

// Reads the options of `outrider serve`, and starts the log. One error names all that can be refused without a model.
Configuration read_serve_flags(std::span<const std::string> arguments);

// The same for another command that loads a model itself. `own` is what it has refused of its own flags.
Configuration read_model_flags(std::span<const std::string> arguments, Refusals own);

}  // namespace outrider::cli
