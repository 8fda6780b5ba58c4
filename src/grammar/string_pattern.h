#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace outrider::grammar {

struct StringPattern {
  std::string text;
  bool has_lengths = false;  // Whether it also enforces them.
};

// Turns a schema's pattern into one that XGrammar can match against a whole string as JSON spells it. Empty for one
// that no grammar can express. A `longest` of -1 is no limit.
std::optional<StringPattern> spell_pattern(std::string_view pattern, int shortest = 0, int longest = -1);

}  // namespace outrider::grammar
