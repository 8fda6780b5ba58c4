#pragma once

#include <string>
#include <string_view>

#include "text/jinja/arguments.h"
#include "text/jinja/value.h"

namespace outrider::jinja {

// Python's `pattern % values`.
std::string format_with_percent(std::string_view pattern, const Value& values);
// Python's `pattern.format(...)`.
std::string format_with_braces(std::string_view pattern, const Arguments& arguments);

}  // namespace outrider::jinja
