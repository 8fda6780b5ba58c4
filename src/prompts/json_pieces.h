#pragma once

#include <string>
#include <string_view>
#include <vector>

// Finds where JSON values begin and end, so that each has a line number and a malformed one loses no other.
namespace outrider::prompts {

inline constexpr std::string_view kBlanks = " \t\n";
inline constexpr std::string_view kSeparators = " \t\n,:";

// With null for NaN and Infinity, which Python writes for missing values although JSON lacks them.
std::string nan_as_null(std::string_view text);

// The value that `text` begins with. It is all of `text` if its brackets never close.
std::string_view first_value(std::string_view text);

// The value at `start`. A malformed one reaches at most to the next line that is indented no further than its own.
std::string_view value_at(std::string_view text, std::size_t start);

// The values that follow one another in `text`: a list's items, or an object's keys and values.
std::vector<std::string_view> split_values(std::string_view text);

// What is between a list's or an object's brackets. The closing one may be missing.
std::string_view inside(std::string_view container);

}  // namespace outrider::prompts
