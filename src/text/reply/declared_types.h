#pragma once

#include <bitset>
#include <string>

#include "text/reply/tool_schema.h"

namespace outrider::reply {

// A set of JSON's types, in which integers are numbers.
using JsonTypes = std::bitset<6>;
inline constexpr JsonTypes kStringType{1};
inline constexpr JsonTypes kNumberType{2};
inline constexpr JsonTypes kArrayType{16};
inline constexpr JsonTypes kObjectType{32};
inline constexpr JsonTypes kEveryType{63};

JsonTypes type_of(const Json& value);
// Those that the keyword `type` names, also by such names as Python's. None if it is absent or unknown.
JsonTypes named_types(const Json& node);
// Whether `type` names integers, but not other numbers.
bool allows_only_whole_numbers(const Json& node);
// Those that the node names or implies anywhere, which may be more than it allows. All if it says nothing.
JsonTypes declared_types(ToolSchema& schema, const Json& node);
// The same for one of the tool's parameters. None if the schema does not mention it.
JsonTypes types_of_parameter(ToolSchema& schema, const std::string& name);

}  // namespace outrider::reply
