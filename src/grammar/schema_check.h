#pragma once

#include <optional>
#include <string>

#include "grammar/json_schema.h"

// Debian's one validator stops at draft 7, and matches patterns with std::regex, which overflows the stack on long
// text.
namespace outrider::grammar {

// The first keyword of `node` that `value` breaks, and where. As the standard has it, `format` asserts nothing.
// Throws Error if the check would take too long.
std::optional<std::string> find_violation(const JsonSchema& schema, const Json& node, const Json& value);

// Disregards the node's $ref, allOf, anyOf, oneOf, not and if.
bool fits_own_keywords(const JsonSchema& schema, const Json& node, const Json& value);

}  // namespace outrider::grammar
