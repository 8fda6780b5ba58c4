#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string_view>
#include <utility>

// Lines on standard error. Control characters are escaped, so that a user's text cannot forge a line.
namespace outrider::log {

enum class Level : std::uint8_t { kDebug, kInfo, kWarning, kError };

// By a value of --log-level.
void set_level(std::string_view name);
void write(Level level, std::string_view message);

template <typename... Args>
void debug(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kDebug, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kInfo, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void warning(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kWarning, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void error(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kError, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace outrider::log
