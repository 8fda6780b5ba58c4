#pragma once

// Declarations only: source files that build or read values include <nlohmann/json.hpp> themselves.
#include <nlohmann/json_fwd.hpp>

namespace outrider {

// Ordered, because chat templates print objects in the order that the user wrote them.
using Json = nlohmann::ordered_json;

}  // namespace outrider
