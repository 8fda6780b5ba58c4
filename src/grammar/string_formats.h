#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace outrider::grammar {

// A regular expression for the whole of a string with this `format`, if that is a well-known one.
std::optional<std::string> pattern_of_format(std::string_view format);

}  // namespace outrider::grammar
