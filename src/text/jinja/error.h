#pragma once

#include <fmt/core.h>

#include <utility>

#include "outrider/error.h"

namespace outrider::jinja {

// A template that does not parse, or that fails on the variables it was given.
class TemplateError : public Error {
 public:
  using Error::Error;
};

// For errors while rendering. The renderer adds the line.
template <typename... Args>
[[noreturn]] void raise(fmt::format_string<Args...> format, Args&&... args) {
  throw TemplateError(fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
[[noreturn]] void raise_at(int line, fmt::format_string<Args...> format, Args&&... args) {
  raise("line {}: {}", line, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace outrider::jinja
