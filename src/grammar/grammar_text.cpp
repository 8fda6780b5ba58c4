#include "grammar/grammar_text.h"

#include <algorithm>

#include "base/error.h"
#include "grammar/xgrammar/import.h"
#include "grammar/xgrammar/parser_process.h"

namespace outrider::grammar {
namespace {

// The size of the string or regular expression that `text` begins with, or npos if it has no end.
std::size_t delimited_size(std::string_view text) {
  for (std::size_t i = 1; i < text.size(); i += text[i] == '\\' ? 2 : 1) {
    if (text[i] == text[0]) return i + 1;
  }
  return std::string_view::npos;
}

// XGrammar reads only a part of Rust's syntax, and has other classes. The simple terminals stay as they are, because it
// knows some by their text.
std::string plain_terminal(std::string_view body, std::string_view flags) {
  constexpr std::string_view kDiffering[] = {"\\w", "\\W", "\\s", "\\S", "\\D", "\\p", "\\P", "\\x", "\\U", "\\A",
                                             "\\z", "\\b", "\\B", "(?",  "[:",  "&&",  ", ",  "{ ",  " }"};
  const auto occurs = [&](std::string_view mark) { return body.find(mark) != std::string_view::npos; };
  if ((flags.empty() || flags == "s") && std::ranges::none_of(kDiffering, occurs))
    return fmt::format("/{}/{}", body, flags);
  try {
    const auto regex =
        without_lookaround(parse_regex(fmt::format("(?{}){}", flags, body), Dialect::kRust), Match::kWhole);
    if (!regex) fail("a terminal cannot have lookaround");
    return "/" + print_regex(*regex) + "/";
  } catch (const Error& error) {
    fail("the terminal /{:.128}/{:.8} is invalid: {}", body, flags, error.what());
  }
}

std::string with_plain_terminals(std::string_view rest) {
  std::string text;
  while (!rest.empty()) {
    const bool is_comment = rest[0] == '#' || rest.starts_with("//");
    const std::size_t size = is_comment                         ? rest.find('\n')
                             : rest[0] == '"' || rest[0] == '/' ? delimited_size(rest)
                             : rest[0] == '<'                   ? rest.find_first_of("> \n")
                                                                : 1;
    const std::string_view piece = rest.substr(0, size);
    rest.remove_prefix(piece.size());
    if (is_comment || piece[0] != '/' || size == std::string_view::npos) {
      text += piece;
      continue;
    }
    const std::string_view flags(rest.begin(), std::ranges::find_if(rest, [](char c) { return c < 'a' || c > 'z'; }));
    rest.remove_prefix(flags.size());
    text += plain_terminal(piece.substr(1, size - 2), flags);
  }
  return text;
}

}  // namespace

Network network_of_ebnf(const std::string& source) { return import_rules(parse_with_xgrammar(Syntax::kEbnf, source)); }

Network network_of_lark(const std::string& source, const std::shared_ptr<const TokenIndex>& tokens) {
  return import_rules(parse_with_xgrammar(Syntax::kLark, with_plain_terminals(source), tokens));
}

}  // namespace outrider::grammar
