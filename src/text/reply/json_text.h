#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace outrider::reply {

// As it stands between the quotes of a JSON string.
std::string escaped(std::string_view text);
std::string in_quotes(std::string_view text);
// Empty unless `json` is a string.
std::optional<std::string> unquoted(std::string_view json);

}  // namespace outrider::reply
