#pragma once

#include <optional>
#include <string_view>

#include "grammar/automata/byte_network.h"
#include "outrider/json.h"

namespace outrider::grammar {

// Our keyword `"x-grammar": {"syntax": "lark" or "regex", "definition": ...}`, which a whole string must match.
class StringGrammar {
 public:
  // Throws Error with the cause.
  explicit StringGrammar(const Json& keyword);

  const Network& rules() const { return rules_; }
  // Empty for Lark.
  const std::optional<Regex>& regex() const { return regex_; }
  // Throws Error if it takes too long.
  bool matches(std::string_view text) const;

 private:
  std::optional<Regex> regex_;
  Network rules_;
  std::optional<ByteNetwork> plain_;
};

}  // namespace outrider::grammar
