#include "grammar/automata/regex.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "text/tokenizer/unicode.h"

namespace outrider::grammar {
namespace {

bool has_lookaround(const Regex& regex) {
  return regex.kind == Regex::Kind::kLookahead || regex.kind == Regex::Kind::kLookbehind ||
         std::ranges::any_of(regex.parts, has_lookaround);
}

// Whether it says that no character lies on that side.
bool is_anchor(const Regex& regex, Regex::Kind side) {
  return regex.kind == side && regex.is_negative && regex.parts[0].characters && (~*regex.parts[0].characters).empty();
}

// Removes the anchors at one edge. Where there is none, a search may skip any text.
void open_edge(Regex& regex, Regex::Kind side, Match match) {
  const bool is_start = side == Regex::Kind::kLookbehind;
  if (is_anchor(regex, side)) {
    regex = {};
  } else if (regex.kind == Regex::Kind::kChoice && has_lookaround(regex)) {
    for (Regex& option : regex.parts) open_edge(option, side, match);
  } else if (regex.kind == Regex::Kind::kSequence && !regex.parts.empty()) {
    open_edge(is_start ? regex.parts.front() : regex.parts.back(), side, match);
  } else if (match == Match::kAnywhere) {
    Regex skipped{.kind = Regex::Kind::kRepeat,
                  .parts = {{.kind = Regex::Kind::kCharacter, .characters = CharSet::all()}}};
    Regex joined;
    joined.parts.push_back(std::move(regex));
    joined.parts.insert(is_start ? joined.parts.begin() : joined.parts.end(), std::move(skipped));
    regex = std::move(joined);
  }
}

void print_character(char32_t character, std::string& text) {
  if (character < 0x80 && std::isalnum(static_cast<int>(character)) == 0) {
    text += fmt::format("\\u{:04x}", static_cast<int>(character));
  } else {
    tokenization::append_character(character, text);
  }
}

}  // namespace

std::optional<Regex> without_lookaround(Regex regex, Match match) {
  open_edge(regex, Regex::Kind::kLookbehind, match);
  open_edge(regex, Regex::Kind::kLookahead, match);
  if (has_lookaround(regex)) return {};
  return regex;
}

std::string print_regex(const Regex& regex) {
  std::string text;
  if (regex.characters) {
    for (const auto& [first, last] : regex.characters->ranges()) {
      print_character(first, text);
      if (first != last) print_character(last, text += '-');
    }
    return text.empty() ? "[^\\u0000-\U0010FFFF]" : "[" + text + "]";
  }
  for (const Regex& part : regex.parts)
    text += (regex.kind == Regex::Kind::kChoice && !text.empty() ? "|" : "") + print_regex(part);
  if (regex.kind != Regex::Kind::kRepeat) return "(" + text + ")";
  if (regex.parts[0].kind == Regex::Kind::kRepeat) text = "(" + text + ")";
  if (regex.most != kUnbounded) return fmt::format("{}{{{},{}}}", text, regex.least, regex.most);
  return text + (regex.least == 0 ? "*" : regex.least == 1 ? "+" : fmt::format("{{{},}}", regex.least));
}

}  // namespace outrider::grammar
