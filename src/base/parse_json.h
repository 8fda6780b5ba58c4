#pragma once

#include <string_view>

#include "outrider/json.h"

namespace outrider {

inline constexpr int kMaxJsonDepth = 256;

// Half a surrogate pair, which is what JavaScript and Python write for a string cut within an emoji, becomes U+FFFD.
// Throws Error naming `what` for malformed text, or for nesting deeper than kMaxJsonDepth.
Json parse_json(std::string_view text, std::string_view what);
// Gives a discarded value in place of the Error.
Json try_parse_json(std::string_view text);
// By the same syntax, at any depth, and without building the value.
bool is_valid_json(std::string_view text);

}  // namespace outrider
