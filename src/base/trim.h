#pragma once

#include <algorithm>
#include <string_view>

namespace outrider {

// Without those characters at either end.
inline std::string_view trim(std::string_view text, std::string_view unwanted = " \t\r\n") {
  text.remove_prefix(std::min(text.find_first_not_of(unwanted), text.size()));
  return text.substr(0, text.find_last_not_of(unwanted) + 1);
}

}  // namespace outrider
