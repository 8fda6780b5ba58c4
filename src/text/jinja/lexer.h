#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/value.h"

namespace outrider::jinja {

struct Token {
  enum class Kind : std::uint8_t {
    kText,     // Outside the tags.
    kSymbol,   // An operator, a bracket, or one of {{ }} {% %}.
    kName,     // Keywords too.
    kLiteral,  // A string or a number.
    kEnd,
  };

  Kind kind;
  int line;
  std::string text;
  Value literal;
};

// Drops comments and applies whitespace control, with trim_blocks and lstrip_blocks on. The last token is kEnd.
std::vector<Token> tokenize(std::string_view source);

}  // namespace outrider::jinja
