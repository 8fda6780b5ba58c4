#pragma once

#include <cstddef>
#include <vector>

#include "text/jinja/syntax.h"
#include "text/jinja/token_stream.h"

namespace outrider::jinja {

class ExpressionParser {
 public:
  explicit ExpressionParser(TokenStream& tokens) : tokens_(tokens) {}

  Expression parse();
  // An expression, or a tuple of them without brackets. `allows_conditional` is false where `if` means something else.
  Expression parse_tuple(bool allows_conditional = true);
  // What can be assigned to.
  Expression parse_target(bool allows_attribute);
  // `name` or `name(arguments)`, applied to `subject`.
  Expression parse_filter(Expression subject);

 private:
  using Kind = Expression::Kind;
  using Operands = std::vector<Expression>;

  // From the loosest binding to the tightest.
  Expression parse_or();
  Expression parse_and();
  Expression parse_not();
  Expression parse_comparison();
  Expression parse_binary(std::size_t level);
  Expression parse_filtered();
  Expression parse_signed();
  Expression parse_postfix(Expression subject);
  Expression parse_primary();

  Expression parse_name();
  Expression parse_literal();
  Expression parse_collection(Kind kind, std::string_view closer);
  Expression parse_member(Expression subject);
  Expression parse_subscript(Expression subject);
  Expression parse_call(Kind kind, Value name, Expression subject);
  Expression parse_argument();
  Expression parse_test(Expression subject);
  Expression parse_single_target(bool allows_attribute);

  Expression constant(Value value) const;
  Expression make(Kind kind, Operands operands, Value value = {}) const;

  TokenStream& tokens_;
};

}  // namespace outrider::jinja
