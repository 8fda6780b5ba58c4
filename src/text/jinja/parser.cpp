#include "text/jinja/parser.h"

#include <utility>

#include "text/jinja/builtins.h"
#include "text/jinja/expression_parser.h"

namespace outrider::jinja {
namespace {

using Kind = Expression::Kind;

// As in Jinja, an unknown filter or test under a condition is an error only if it is reached.
void check_names(const Expression& expression) {
  if (expression.kind == Kind::kConditional) return;
  if (expression.kind == Kind::kFilter && find_filter(expression.name()) == nullptr) {
    raise_at(expression.line, "there is no filter named '{}'", expression.name());
  }
  if (expression.kind == Kind::kTest && find_test(expression.name()) == nullptr) {
    raise_at(expression.line, "there is no test named '{}'", expression.name());
  }
  for (const Expression& operand : expression.operands) check_names(operand);
}

void note_implicit_parameters(Macro& macro) {
  for_each_expression(macro.body, [&](const Expression& expression) {
    if (expression.kind != Kind::kVariable) return;
    macro.takes_varargs |= expression.name() == "varargs";
    macro.takes_kwargs |= expression.name() == "kwargs";
    macro.takes_caller |= expression.name() == "caller";
  });
  for (const Macro::Parameter& parameter : macro.parameters) {
    macro.takes_varargs &= parameter.name.string() != "varargs";
    macro.takes_kwargs &= parameter.name.string() != "kwargs";
    macro.takes_caller &= parameter.name.string() != "caller";
  }
}

class Parser {
 public:
  explicit Parser(std::string_view source) : tokens_(tokenize(source)), expressions_(tokens_) {}

  Body parse_template() {
    Body body;
    while (tokens_.peek().kind != Token::Kind::kEnd) body.push_back(parse_statement());
    return body;
  }

 private:
  using Node = decltype(Statement::node);

  Statement parse_statement() {
    const int line = tokens_.line();
    if (tokens_.peek().kind == Token::Kind::kText) return {line, Text{tokens_.next().text}};
    const bool is_block = tokens_.next().text == "{%";
    Statement statement{line, is_block ? parse_tag() : Print{checked(expressions_.parse_tuple())}};
    tokens_.expect(is_block ? "%}" : "}}");
    return statement;
  }

  // Reads from the end of the opening tag to the start of one of `ends`, whose name is then the next token.
  Body parse_body(std::initializer_list<std::string_view> ends) {
    const TokenStream::Nesting nesting(tokens_);
    const int line = tokens_.line();
    tokens_.accept(":");
    tokens_.expect("%}");
    Body body;
    while (!tokens_.at("{%") || !tokens_.at_any(ends, 1)) {
      if (tokens_.peek().kind == Token::Kind::kEnd) raise_at(line, "this block has no '{}'", *ends.begin());
      body.push_back(parse_statement());
    }
    tokens_.next();
    return body;
  }

  Body parse_body_to(std::string_view end) {
    Body body = parse_body({end});
    tokens_.next();
    return body;
  }

  Node parse_tag() {
    const int line = tokens_.line();
    const std::string& name = tokens_.expect_name();
    if (name == "if") return parse_if();
    if (name == "for") return parse_for();
    if (name == "set") return parse_set();
    if (name == "macro") return parse_macro();
    if (name == "call") return parse_call();
    if (name == "filter") return parse_filter();
    if (name == "with") return parse_with();
    if (name == "block") return parse_block();
    if (name == "print") return Print{checked(expressions_.parse())};
    // Marks the assistant's text for training, and changes nothing in a prompt.
    if (name == "generation") return With{.body = parse_body_to("endgeneration")};
    if (name == "break" || name == "continue") {
      if (!in_loop_) raise_at(line, "'{}' is outside a loop", name);
      return name == "break" ? Jump::kBreak : Jump::kContinue;
    }
    if (name == "include" || name == "import" || name == "from" || name == "extends") {
      raise_at(line, "'{}' is not available: a chat template is a single file", name);
    }
    raise_at(line, "unexpected tag '{}'", name);
  }

  Expression checked(Expression expression) const {
    if (!in_condition_) check_names(expression);
    return expression;
  }

  If parse_if() {
    const bool was_in_condition = std::exchange(in_condition_, true);
    If node;
    do {
      node.branches.push_back(
          {expressions_.parse_tuple(/*allows_conditional=*/false), parse_body({"endif", "elif", "else"})});
    } while (tokens_.accept("elif"));
    if (tokens_.next().text == "else") node.otherwise = parse_body_to("endif");
    in_condition_ = was_in_condition;
    return node;
  }

  For parse_for() {
    Expression target = expressions_.parse_target(/*allows_attribute=*/false);
    tokens_.expect("in");
    For node{std::move(target), checked(expressions_.parse_tuple(/*allows_conditional=*/false))};
    if (tokens_.accept("if")) node.condition = checked(expressions_.parse());
    node.recursive = tokens_.accept("recursive");
    const bool was_in_loop = std::exchange(in_loop_, true);
    node.body = parse_body({"endfor", "else"});
    in_loop_ = was_in_loop;
    if (tokens_.next().text == "else") node.otherwise = parse_body_to("endfor");
    return node;
  }

  Node parse_set() {
    Expression target = expressions_.parse_target(/*allows_attribute=*/true);
    if (tokens_.accept("=")) return Set{std::move(target), checked(expressions_.parse_tuple())};
    return Capture{std::move(target), parse_filters(captured_text()), parse_body_to("endset")};
  }

  Capture parse_filter() {
    return {std::nullopt, parse_filters(expressions_.parse_filter(captured_text())), parse_body_to("endfilter")};
  }

  Expression captured_text() const { return {Kind::kVariable, tokens_.line(), Capture::kVariable}; }

  Expression parse_filters(Expression subject) {
    while (tokens_.accept("|")) subject = expressions_.parse_filter(std::move(subject));
    return checked(std::move(subject));
  }

  With parse_with() {
    With node;
    while (!tokens_.at("%}")) {
      if (!node.assignments.empty()) tokens_.expect(",");
      Expression target = expressions_.parse_target(/*allows_attribute=*/false);
      tokens_.expect("=");
      node.assignments.push_back({std::move(target), checked(expressions_.parse())});
    }
    node.body = parse_body_to("endwith");
    return node;
  }

  // With no other template to override it, a block is only a scope.
  With parse_block() {
    const std::string& name = tokens_.expect_name();
    tokens_.accept("scoped");
    With node{.body = parse_body_to("endblock")};
    tokens_.accept(name);
    return node;
  }

  Macro parse_macro() {
    Macro macro{.name = tokens_.expect_name(), .parameters = parse_parameters()};
    parse_macro_body(macro, "endmacro");
    return macro;
  }

  CallBlock parse_call() {
    Macro caller{.name = "caller"};
    if (tokens_.at("(")) caller.parameters = parse_parameters();
    Expression call = checked(expressions_.parse());
    if (call.kind != Kind::kCall) raise_at(call.line, "'call' must be followed by a call");
    parse_macro_body(caller, "endcall");
    return {std::move(call), std::move(caller)};
  }

  std::vector<Macro::Parameter> parse_parameters() {
    std::vector<Macro::Parameter> parameters;
    tokens_.expect("(");
    while (!tokens_.accept(")")) {
      if (!parameters.empty()) tokens_.expect(",");
      Macro::Parameter& parameter = parameters.emplace_back(Macro::Parameter{tokens_.expect_name()});
      if (tokens_.accept("=")) parameter.fallback = checked(expressions_.parse());
    }
    return parameters;
  }

  void parse_macro_body(Macro& macro, std::string_view end) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    macro.body = parse_body_to(end);
    in_loop_ = was_in_loop;
    note_implicit_parameters(macro);
  }

  TokenStream tokens_;
  ExpressionParser expressions_;
  bool in_loop_ = false;
  bool in_condition_ = false;
};

}  // namespace

Body parse(std::string_view source) { return Parser(source).parse_template(); }

}  // namespace outrider::jinja
