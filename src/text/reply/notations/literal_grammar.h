#pragma once

#include <functional>
#include <set>
#include <string_view>

#include "text/reply/notations/value_grammar.h"

namespace outrider::reply {

// The base for notations that have JSON's brackets and commas, but strings and keys of their own.
class LiteralGrammar : public ValueGrammar {
 public:
  using ValueGrammar::ValueGrammar;

  // Each one's grammar, with commas between those that are present.
  static Json listed(const std::vector<Member>& members, const std::function<Json(const Member&)>& grammar_of);
  Json object_of(const Json& node);

 protected:
  // The rules `string` and `key` in EBNF, for values of which the schema says nothing.
  virtual std::string_view free_rules() const = 0;
  virtual Json key_of(const Member& member) = 0;
  // Puts them in the order in which the model writes them.
  virtual void arrange(std::vector<Member>& /*members*/) const {}

  Json constant(const Json& value) override;

 private:
  JsonTypes types_in_json() const final { return kNumberType; }
  Json any_value(JsonTypes wanted) final;
  void add_containers(const Json& node, JsonTypes types, std::vector<Json>& options) final;
  Json array_of(const Json& node);
  Json inner_value(const Json& node, std::size_t copies);

  std::set<const Json*> open_;
  std::size_t copies_ = 1;  // How often the whole grammar may have the part that is being made.
};

}  // namespace outrider::reply
