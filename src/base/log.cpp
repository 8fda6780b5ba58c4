#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <algorithm>
#include <array>
#include <memory>
#include <string>

namespace outrider::log {
namespace {

// It is never destroyed, because an engine may outlive main.
spdlog::logger& logger() {
  static spdlog::logger* const instance = [] {
    auto* made = new spdlog::logger("outrider", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    made->set_pattern("%Y-%m-%d %H:%M:%S.%e %^%l%$ %v");
    return made;
  }();
  return *instance;
}

spdlog::level::level_enum to_spdlog(Level level) {
  constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn, spdlog::level::err};
  return kLevels.at(static_cast<std::size_t>(level));
}

}  // namespace

void set_level(std::string_view name) {
  logger().set_level(std::min(spdlog::level::from_str(std::string(name)), spdlog::level::err));
}

void write(Level level, std::string_view message) {
  std::string line;
  for (const unsigned char byte : message) {
    if (byte < 0x20 || byte == 0x7f) {
      line += fmt::format("\\x{:02x}", byte);
    } else {
      line += static_cast<char>(byte);
    }
  }
  logger().log(to_spdlog(level), spdlog::string_view_t(line));
}

}  // namespace outrider::log
