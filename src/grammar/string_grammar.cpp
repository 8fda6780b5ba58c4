#include "grammar/string_grammar.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "grammar/automata/recognizer.h"
#include "grammar/budget.h"
#include "grammar/grammar_text.h"
#include "grammar/json_schema.h"

namespace outrider::grammar {
namespace {

constexpr double kSecondsToRead = 10;
constexpr double kSecondsToMatch = 1;

}  // namespace

StringGrammar::StringGrammar(const Json& keyword) {
  const Json* syntax = member(keyword, "syntax");
  const Json* definition = member(keyword, "definition");
  if (syntax == nullptr || (*syntax != "lark" && *syntax != "regex") || definition == nullptr ||
      !definition->is_string())
    fail(R"(the schema's keyword "x-grammar" needs a "syntax", which is "lark" or "regex", and a "definition")");
  try {
    Budget::at_most(kSecondsToRead, "reading it", [&] {
      const auto& source = definition->get_ref<const std::string&>();
      if (*syntax == "regex") regex_ = parse_regex(source, Dialect::kRust);
      rules_ = regex_ ? network_matching(*regex_) : network_of_lark(source, nullptr);
      plain_.emplace(rules_);
    });
    if (!rules_.token_lists.empty() || plain_->counts_tokens())
      fail("in a string, it can neither name nor count tokens");
    if (plain_->allows_nothing()) fail("no text can match it");
  } catch (const Error& error) {
    fail("the {} grammar is invalid: {:.768}", syntax->get<std::string>(), error.what());
  }
}

bool StringGrammar::matches(std::string_view text) const {
  bool is_match = false;
  Budget::at_most(kSecondsToMatch, "matching a string with its grammar",
                  [&] { is_match = accepts_text(*plain_, text); });
  return is_match;
}

}  // namespace outrider::grammar
