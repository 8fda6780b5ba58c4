#pragma once

#include <string_view>

#include "outrider/json.h"

namespace outrider {

// Throws Error naming `what` for malformed text, or for nesting deeper than kMaxJsonDepth.
inline constexpr int kMaxJsonDepth = 256;
Json parse_json(std::string_view text, std::string_view what);

}  // namespace outrider
