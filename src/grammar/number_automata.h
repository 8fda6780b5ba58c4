#pragma once

#include <string>

#include "grammar/automata/dfa.h"

// Automata over a number's digits. They assume that the text is a JSON number, and use exact decimal arithmetic.
namespace outrider::grammar {

// 0.`digits` times 10 to the `magnitude`. The digits have no zeros at either end, so zero has none.
struct Decimal {
  explicit Decimal(const std::string& json_number);

  int decimals() const { return static_cast<int>(digits.size()) - magnitude; }

  bool is_negative = false;
  std::string digits;
  int magnitude = 0;
};

struct Relation {
  bool less = false;
  bool equal = false;
  bool greater = false;
};

// An exponent must have at most two digits, and follow a number from 1 to 10.
Dfa numbers_compared_with(const Decimal& bound, Relation wanted, Effort& effort);

// Without an exponent.
Dfa multiples_of(const Decimal& factor, Effort& effort);

}  // namespace outrider::grammar
