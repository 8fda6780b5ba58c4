#pragma once

#include <charconv>
#include <optional>
#include <string>

#include "base/error.h"
#include "base/host.h"

namespace outrider {

// Empty if the variable is unset. Throws Error unless it holds a number above zero and below a billion.
inline std::optional<double> environment_number(const char* name) {
  const std::optional<std::string> text = environment(name);
  if (!text) return std::nullopt;
  double number = 0;
  const char* end = text->data() + text->size();
  const bool is_valid = std::from_chars(text->data(), end, number).ptr == end && number > 0 && number < 1e9;
  if (!is_valid) fail("{} is '{}'; set it to a number above zero and below a billion, or unset it", name, *text);
  return number;
}

}  // namespace outrider
