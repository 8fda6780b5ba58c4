#pragma once

#include <bitset>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "outrider/json.h"

namespace outrider::reply {

// Which of JSON's types a value may have. None is set if its schema does not say.
using JsonTypes = std::bitset<6>;
inline constexpr JsonTypes kStringType{1};

// The type of valid JSON text that begins with no space.
JsonTypes type_of_json(std::string_view text);

using ParameterTypes = std::map<std::string, JsonTypes, std::less<>>;

// From a function's schema, of which malformed parts are ignored.
ParameterTypes read_parameter_types(const Json& schema);

}  // namespace outrider::reply
