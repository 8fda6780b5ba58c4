#include "text/jinja/syntax.h"

namespace outrider::jinja {
namespace {

struct Walker {
  template <typename... Parts>
  void walk_all(const Parts&... parts) const {
    (walk(parts), ...);
  }

  template <typename T>
  void walk(const std::vector<T>& parts) const {
    for (const T& part : parts) walk(part);
  }

  void walk(const std::optional<Expression>& expression) const {
    if (expression) walk(*expression);
  }

  void walk(const Expression& expression) const {
    if (!on_expression) return;
    on_expression(expression);
    walk(expression.operands);
  }

  void walk(const Statement& statement) const {
    if (on_statement) on_statement(statement);
    std::visit([this](const auto& node) { walk(node); }, statement.node);
  }

  void walk(const Text& /*node*/) const {}
  void walk(Jump /*node*/) const {}
  void walk(const Print& node) const { walk(node.value); }
  void walk(const If::Branch& node) const { walk_all(node.condition, node.body); }
  void walk(const If& node) const { walk_all(node.branches, node.otherwise); }
  void walk(const Set& node) const { walk_all(node.target, node.value); }
  void walk(const For& node) const { walk_all(node.target, node.iterable, node.condition, node.body, node.otherwise); }
  void walk(const Capture& node) const { walk_all(node.target, node.value, node.body); }
  void walk(const With& node) const { walk_all(node.assignments, node.body); }
  void walk(const Macro::Parameter& node) const { walk(node.fallback); }
  void walk(const Macro& node) const { walk_all(node.parameters, node.body); }
  void walk(const CallBlock& node) const { walk_all(node.call, node.caller); }

  std::function<void(const Statement&)> on_statement;
  std::function<void(const Expression&)> on_expression;
};

}  // namespace

void for_each_statement(const Body& body, const std::function<void(const Statement&)>& visit) {
  Walker{.on_statement = visit}.walk(body);
}

void for_each_expression(const Body& body, const std::function<void(const Expression&)>& visit) {
  Walker{.on_expression = visit}.walk(body);
}

}  // namespace outrider::jinja
