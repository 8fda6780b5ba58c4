#include "text/jinja/expression_parser.h"

#include <array>

namespace outrider::jinja {
namespace {

// From the loosest binding to the tightest. Unlike in Python, `**` groups from the left.
constexpr std::array<std::array<std::string_view, 4>, 4> kBinaryLevels = {
    {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}};

// A braced list would copy each subtree.
template <typename... Parts>
std::vector<Expression> operands(Parts&&... parts) {
  std::vector<Expression> all;
  (all.push_back(std::forward<Parts>(parts)), ...);
  return all;
}

}  // namespace

Expression ExpressionParser::constant(Value value) const { return make(Kind::kConstant, {}, std::move(value)); }

Expression ExpressionParser::make(Kind kind, Operands operands, Value value) const {
  Expression node{
      .kind = kind, .line = tokens_.last_line(), .value = std::move(value), .operands = std::move(operands)};
  for (const Expression& operand : node.operands) node.height = std::max(node.height, operand.height + 1);
  if (node.height > kMaxExpressionHeight) {
    raise_at(node.line, "an expression chains more than {} operations", kMaxExpressionHeight);
  }
  return node;
}

Expression ExpressionParser::parse() {
  const TokenStream::Nesting nesting(tokens_);
  Expression value = parse_or();
  while (tokens_.accept("if")) {
    Expression condition = parse_or();
    Expression otherwise =
        tokens_.accept("else") ? parse() : constant(Value::undefined("an inline 'if' was false and has no 'else'"));
    value = make(Kind::kConditional, operands(std::move(condition), std::move(value), std::move(otherwise)));
  }
  return value;
}

Expression ExpressionParser::parse_tuple(bool allows_conditional) {
  Operands items;
  do {
    if (!items.empty() && tokens_.at_any({"}}", "%}", ")"})) break;
    items.push_back(allows_conditional ? parse() : parse_or());
    if (items.size() == 1 && !tokens_.at(",")) return std::move(items[0]);
  } while (tokens_.accept(","));
  return make(Kind::kTuple, std::move(items));
}

Expression ExpressionParser::parse_target(bool allows_attribute) {
  const TokenStream::Nesting nesting(tokens_);
  Operands targets;
  do {
    if (!targets.empty() && tokens_.at_any({"in", "=", ")"})) break;
    targets.push_back(parse_single_target(allows_attribute));
    if (targets.size() == 1 && !tokens_.at(",")) return std::move(targets[0]);
  } while (tokens_.accept(","));
  return make(Kind::kTuple, std::move(targets));
}

Expression ExpressionParser::parse_single_target(bool allows_attribute) {
  if (tokens_.accept("(")) {
    Expression targets = parse_target(/*allows_attribute=*/false);
    tokens_.expect(")");
    return targets;
  }
  Expression variable = parse_name();
  if (variable.kind != Kind::kVariable) raise_at(variable.line, "a constant cannot be assigned to");
  if (!allows_attribute || !tokens_.accept(".")) return variable;
  return make(Kind::kAttribute, operands(std::move(variable)), tokens_.expect_name());
}

Expression ExpressionParser::parse_or() {
  Expression left = parse_and();
  while (tokens_.accept("or")) left = make(Kind::kOr, operands(std::move(left), parse_and()));
  return left;
}

Expression ExpressionParser::parse_and() {
  Expression left = parse_not();
  while (tokens_.accept("and")) left = make(Kind::kAnd, operands(std::move(left), parse_not()));
  return left;
}

Expression ExpressionParser::parse_not() {
  if (!tokens_.accept("not")) return parse_comparison();
  const TokenStream::Nesting nesting(tokens_);
  return make(Kind::kNot, operands(parse_not()));
}

Expression ExpressionParser::parse_comparison() {
  Operands chain = operands(parse_binary(0));
  while (tokens_.at_any({"==", "!=", "<", "<=", ">", ">=", "in"}) || (tokens_.at("not") && tokens_.at("in", 1))) {
    const std::string prefix = tokens_.accept("not") ? "not " : "";
    const BinaryOperator apply = binary_operator(prefix + tokens_.next().text);
    chain.push_back(make(Kind::kComparedTo, operands(parse_binary(0))));
    chain.back().apply = apply;
  }
  return chain.size() == 1 ? std::move(chain[0]) : make(Kind::kComparison, std::move(chain));
}

Expression ExpressionParser::parse_binary(std::size_t level) {
  if (level == kBinaryLevels.size()) return parse_filtered();
  const auto is_next = [&](std::string_view symbol) { return !symbol.empty() && tokens_.at(symbol); };
  Expression left = parse_binary(level + 1);
  while (std::ranges::any_of(kBinaryLevels[level], is_next)) {
    const BinaryOperator apply = binary_operator(tokens_.next().text);
    left = make(Kind::kBinary, operands(std::move(left), parse_binary(level + 1)));
    left.apply = apply;
  }
  return left;
}

Expression ExpressionParser::parse_filtered() {
  Expression subject = parse_signed();
  while (true) {
    if (tokens_.accept("|")) {
      subject = parse_filter(std::move(subject));
    } else if (tokens_.accept("is")) {
      subject = parse_test(std::move(subject));
    } else if (tokens_.at("(")) {
      subject = parse_call(Kind::kCall, {}, std::move(subject));
    } else {
      return subject;
    }
  }
}

Expression ExpressionParser::parse_signed() {
  if (!tokens_.at_any({"-", "+"})) return parse_postfix(parse_primary());
  const TokenStream::Nesting nesting(tokens_);
  const bool is_plus = tokens_.next().text == "+";
  Expression negated = make(Kind::kNegate, operands(parse_signed()));
  // Negating twice does all that a plus does: it insists on a number, and makes a boolean an integer.
  return is_plus ? make(Kind::kNegate, operands(std::move(negated))) : std::move(negated);
}

Expression ExpressionParser::parse_postfix(Expression subject) {
  while (true) {
    if (tokens_.accept(".")) {
      subject = parse_member(std::move(subject));
    } else if (tokens_.accept("[")) {
      subject = parse_subscript(std::move(subject));
    } else if (tokens_.at("(")) {
      subject = parse_call(Kind::kCall, {}, std::move(subject));
    } else {
      return subject;
    }
  }
}

Expression ExpressionParser::parse_primary() {
  if (tokens_.peek().kind == Token::Kind::kName) return parse_name();
  if (tokens_.peek().kind == Token::Kind::kLiteral) return parse_literal();
  if (tokens_.accept("[")) return parse_collection(Kind::kList, "]");
  if (tokens_.accept("{")) return parse_collection(Kind::kDict, "}");
  if (!tokens_.accept("(")) tokens_.raise_expected("an expression");
  Expression inner = tokens_.at(")") ? make(Kind::kTuple, {}) : parse_tuple();
  tokens_.expect(")");
  return inner;
}

Expression ExpressionParser::parse_name() {
  const std::string& name = tokens_.expect_name();
  if (name == "true" || name == "True") return constant(true);
  if (name == "false" || name == "False") return constant(false);
  if (name == "none" || name == "None") return constant({});
  return make(Kind::kVariable, {}, name);
}

Expression ExpressionParser::parse_literal() {
  if (!tokens_.peek().literal.is_string()) return constant(tokens_.next().literal);
  std::string joined;
  while (tokens_.peek().literal.is_string()) joined += tokens_.next().literal.string();
  return constant(std::move(joined));
}

Expression ExpressionParser::parse_collection(Kind kind, std::string_view closer) {
  Operands items;
  while (!tokens_.accept(closer)) {
    items.push_back(parse());
    if (kind == Kind::kDict) {
      tokens_.expect(":");
      items.push_back(parse());
    }
    if (!tokens_.at(closer)) tokens_.expect(",");
  }
  return make(kind, std::move(items));
}

Expression ExpressionParser::parse_member(Expression subject) {
  if (tokens_.peek().literal.is_integral()) return make(Kind::kItem, operands(std::move(subject), parse_literal()));
  return make(Kind::kAttribute, operands(std::move(subject)), tokens_.expect_name());
}

Expression ExpressionParser::parse_subscript(Expression subject) {
  const auto parse_bound = [&] { return tokens_.at_any({":", "]"}) ? constant({}) : parse(); };
  Operands parts = operands(std::move(subject), tokens_.at(":") ? constant({}) : parse_tuple());
  const bool is_slice = tokens_.accept(":");
  if (is_slice) {
    parts.push_back(parse_bound());
    parts.push_back(tokens_.accept(":") ? parse_bound() : constant({}));
  }
  tokens_.expect("]");
  return make(is_slice ? Kind::kSlice : Kind::kItem, std::move(parts));
}

// The bracketed arguments are optional, as they are for a filter or test.
Expression ExpressionParser::parse_call(Kind kind, Value name, Expression subject) {
  const int line = tokens_.last_line();
  Operands parts = operands(std::move(subject));
  for (const bool has_arguments = tokens_.accept("("); has_arguments && !tokens_.accept(")");) {
    const bool follows_keyword = parts.back().kind == Kind::kKeyword || parts.back().kind == Kind::kSpreadKeywords;
    const Kind added = parts.emplace_back(parse_argument()).kind;
    if (follows_keyword && added != Kind::kKeyword && added != Kind::kSpread && added != Kind::kSpreadKeywords) {
      raise_at(tokens_.line(), "a positional argument follows a keyword argument");
    }
    if (!tokens_.at(")")) tokens_.expect(",");
  }
  Expression call = make(kind, std::move(parts), std::move(name));
  call.line = line;
  return call;
}

Expression ExpressionParser::parse_argument() {
  if (tokens_.accept("*")) return make(Kind::kSpread, operands(parse()));
  if (tokens_.accept("**")) return make(Kind::kSpreadKeywords, operands(parse()));
  if (!tokens_.at("=", 1)) return parse();
  const std::string& name = tokens_.expect_name();
  tokens_.expect("=");
  return make(Kind::kKeyword, operands(parse()), name);
}

Expression ExpressionParser::parse_filter(Expression subject) {
  return parse_call(Kind::kFilter, tokens_.expect_name(), std::move(subject));
}

Expression ExpressionParser::parse_test(Expression subject) {
  const bool is_negated = tokens_.accept("not");
  const std::string& name = tokens_.expect_name();
  const Token::Kind next = tokens_.peek().kind;
  const bool has_bare_argument = next == Token::Kind::kLiteral || tokens_.at_any({"[", "{"}) ||
                                 (next == Token::Kind::kName && !tokens_.at_any({"else", "or", "and"}));
  Expression test = has_bare_argument
                        ? make(Kind::kTest, operands(std::move(subject), parse_postfix(parse_primary())), name)
                        : parse_call(Kind::kTest, name, std::move(subject));
  return is_negated ? make(Kind::kNot, operands(std::move(test))) : std::move(test);
}

}  // namespace outrider::jinja
