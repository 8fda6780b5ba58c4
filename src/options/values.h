#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "outrider/json.h"
#include "outrider/option_table.h"

// Values arrive as text from flags and files, and typed from JSON and keywords. Errors call the option `label`.
namespace outrider {

// Checks `value` and stores it in the option's field.
void store(const Option& option, const Json& value, std::string_view label);

// Whether a refused option's value asks for nothing.
bool is_neutral(const Option& option, const Json& value, std::string_view label);

bool to_boolean(const Json& value, std::string_view label);
Json to_object(const Json& value, std::string_view label);

// As Python and YAML spell them: 4096, +4096 or 4_096.
std::optional<std::int64_t> parse_integer(std::string_view text);
std::optional<double> parse_real(std::string_view text);
// k, m, g and t are powers of 1000, and their capitals powers of 1024.
std::optional<std::int64_t> parse_size(std::string_view text);
// For true, false, yes, no, on and off, in any case.
std::optional<bool> parse_boolean(std::string_view text);
// The value of a YAML scalar that has no quotes.
Json yaml_value(std::string_view text);
// The JSON value that `text` spells, or else `text` as a string.
Json json_or_text(std::string_view text);

}  // namespace outrider
