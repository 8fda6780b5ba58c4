#pragma once

#include <string>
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
// Whether the text is valid, or could be if it went on.
bool begins_valid_json(std::string_view text);

// The number that a valid object has at `key`, as it is written there.
std::string spelling_of_number(std::string_view object, std::string_view key);

// With null for NaN and Infinity, which Python writes for missing values although JSON lacks them.
std::string nan_as_null(std::string_view text);
// The place of the quote that closes the one at `quote`, or of the end of the line if there is none.
std::size_t json_string_end(std::string_view text, std::size_t quote);

}  // namespace outrider
