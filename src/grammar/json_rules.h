#pragma once

#include <optional>

#include "grammar/automata/network.h"

namespace outrider::grammar {

struct NarrowedSchema;

// Between two JSON tokens: room for a line break and indentation, but not for rambling.
inline constexpr int kMostWhitespace = 12;

// The JSON texts of a schema's values. Without `most_whitespace` there is one space after each comma and colon.
Network network_of_json(const NarrowedSchema& schema, std::optional<int> most_whitespace);

}  // namespace outrider::grammar
