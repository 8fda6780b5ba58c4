#include "grammar/xgrammar/parsed_grammar.h"

#include <nlohmann/json.hpp>
#include <stdexcept>

namespace outrider::grammar {

ParsedGrammar::ParsedGrammar(std::string_view serialized) {
  constexpr const char* kVersion = "v18";
  const auto grammar = nlohmann::json::parse(serialized);
  if (grammar.at("__VERSION__") != kVersion) throw std::logic_error("XGrammar's serialization has another version");
  for (const auto& rule : grammar.at("rules"))
    rules_.push_back(
        {.name = rule[0], .body = rule[1], .max_tokens = rule[4], .max_chars = rule[5], .is_lazy = rule[7]});
  grammar.at("grammar_expr_data").get_to(data_);
  grammar.at("grammar_expr_indptr").get_to(starts_);
  root_ = grammar.at("root_rule_id");
}

ParsedGrammar::Expression ParsedGrammar::expression(int number) const {
  const int start = starts_.at(number);
  return {static_cast<Type>(data_.at(start)), std::span(data_).subspan(start + 2, data_.at(start + 1))};
}

}  // namespace outrider::grammar
