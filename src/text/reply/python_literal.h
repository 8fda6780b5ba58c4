#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace outrider::reply {

// As JSON, if `text` is one of Python's strings, numbers, constants, lists, tuples or dictionaries. JSON's true, false
// and null count too. Numbers keep all their digits.
std::optional<std::string> python_literal_as_json(std::string_view text);

}  // namespace outrider::reply
