#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <string>

namespace outrider {

// For a message, such as "a, b, c, d, e, f and 3 more".
inline std::string list_first_few(std::span<const std::string> names) {
  constexpr std::size_t kShown = 6;
  std::string text;
  for (std::size_t i = 0; i < std::min(names.size(), kShown); ++i) text += (i > 0 ? ", " : "") + names[i];
  if (names.size() > kShown) text += fmt::format(" and {} more", names.size() - kShown);
  return text;
}

}  // namespace outrider
