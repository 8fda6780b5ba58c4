#pragma once

#include <optional>
#include <string_view>

#include "text/jinja/value.h"

namespace outrider::jinja {

// Python's int(text, base) and float(text). Base 0 takes the base from a prefix such as 0x.
std::optional<Int> parse_integer(std::string_view text, int base);
std::optional<double> parse_float(std::string_view text);

// Python's int(number).
Int truncate_to_integer(double number);
// Python's round(number, digits).
Value round_half_even(const Value& number, std::int64_t digits);

}  // namespace outrider::jinja
