#pragma once

#include <span>
#include <string>

#include "cli/command_table.h"

namespace outrider::cli {

// `outrider completion`: prints a script that completes these commands.
void print_completion(std::span<const Command> commands, std::span<const std::string> arguments);

}  // namespace outrider::cli
