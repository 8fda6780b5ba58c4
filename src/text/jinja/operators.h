#pragma once

#include <string_view>

#include "text/jinja/value.h"

namespace outrider::jinja {

using BinaryOperator = Value (*)(const Value& left, const Value& right);

// Arithmetic, `~`, comparisons, `in` and `not in`, by their spelling.
BinaryOperator binary_operator(std::string_view symbol);

Value add(const Value& left, const Value& right);
Value modulo(const Value& left, const Value& right);
Value negate(const Value& value);
bool less(const Value& left, const Value& right);

}  // namespace outrider::jinja
