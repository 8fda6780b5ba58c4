#pragma once

#include <climits>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/automata/char_set.h"

namespace outrider::grammar {

inline constexpr int kUnbounded = INT_MAX;

// A parsed regular expression. Anchors and word boundaries are spelled as lookaround.
struct Regex {
  enum class Kind : std::uint8_t { kSequence, kChoice, kCharacter, kRepeat, kLookahead, kLookbehind };

  Kind kind = Kind::kSequence;
  std::vector<Regex> parts;
  std::optional<CharSet> characters;
  int least = 0;
  int most = kUnbounded;
  bool is_negative = false;  // Of lookaround.
};

// JSON Schema's patterns are ECMAScript's. Lark's terminals and custom tools' expressions are Rust's, whose \w is not
// only ASCII, and whose dot stops only at a line feed.
enum class Dialect : std::uint8_t { kEcmaScript, kRust };

// Validators disagree on such things as whether \d matches an Arabic digit. Text that must match a pattern has to match
// its narrow reading, and text that must not has to miss its wide one. Then every validator accepts it.
enum class Reading : std::uint8_t { kNarrow, kWide };

enum class Match : std::uint8_t { kWhole, kAnywhere };

// Throws Error for a malformed expression, and for one that no automaton can match, such as a backreference.
Regex parse_regex(std::string_view source, Dialect dialect, Reading reading = Reading::kNarrow);

// An expression without lookaround that matches the same whole texts, if its only anchors are at its edges.
std::optional<Regex> without_lookaround(Regex regex, Match match);

// Source text that any dialect reads alike, for an expression without lookaround.
std::string print_regex(const Regex& regex);

}  // namespace outrider::grammar
