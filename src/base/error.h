#pragma once

#include <fmt/core.h>

#include <string>
#include <utility>

#include "outrider/error.h"

namespace outrider {

template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
[[noreturn]] void reject(std::string field, fmt::format_string<Args...> format, Args&&... args) {
  throw InvalidRequest(std::move(field), fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace outrider
