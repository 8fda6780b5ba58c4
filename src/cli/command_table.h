#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <string>
#include <string_view>

namespace outrider::cli {

// A command of `outrider`, or of `outrider bench`.
struct Command {
  std::string_view name;
  std::string_view summary;
  void (*run)(std::span<const std::string> arguments);
  bool takes_serve_options = false;
};

// Null if none has that name.
inline const Command* find_command(std::span<const Command> commands, std::string_view name) {
  const auto found = std::ranges::find(commands, name, &Command::name);
  return found == commands.end() ? nullptr : &*found;
}

inline void print_commands(std::span<const Command> commands) {
  for (const Command& command : commands) fmt::print("  {:<15}{}\n", command.name, command.summary);
}

}  // namespace outrider::cli
