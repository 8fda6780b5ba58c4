#include "text/jinja/evaluator.h"

#include <span>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/error.h"
#include "text/jinja/objects.h"

namespace outrider::jinja {
namespace {

using Kind = Expression::Kind;

void add_keyword(Arguments& arguments, const Value& name, const Value& value) {
  if (arguments.keywords.find_name(name.string()) != nullptr) raise("the argument '{}' is given twice", name.string());
  arguments.keywords.set(name, value);
}

std::string_view name_of_callee(const Expression& call) {
  const Expression& named = call.kind == Kind::kCall ? call.operands[0] : call;
  return named.value.is_string() ? std::string_view(named.name()) : "function";
}

}  // namespace

Value Scope::look_up(const std::string& name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->parent_) {
    if (const Value* value = scope->variables_.find_name(name)) return *value;
  }
  return Value::undefined("'" + name + "' is undefined");
}

std::weak_ptr<const Scope*> Scope::handle() {
  if (!handle_) handle_ = std::make_shared<const Scope*>(this);
  return handle_;
}

Value Evaluator::evaluate(const Expression& expression, const Scope& scope) {
  const Budget::Level level;
  const int outer_line = std::exchange(line_, expression.line);
  Value value = dispatch(expression, scope);
  line_ = outer_line;
  return value;
}

Value Evaluator::dispatch(const Expression& expression, const Scope& scope) {
  switch (expression.kind) {
    case Kind::kConstant:
      return expression.value;
    case Kind::kVariable:
      return scope.look_up(expression.name());
    case Kind::kList:
    case Kind::kTuple:
    case Kind::kDict:
      return evaluate_collection(expression, scope);
    case Kind::kAttribute:
    case Kind::kItem:
    case Kind::kNegate:
    case Kind::kBinary:
      return evaluate_operation(expression, scope);
    case Kind::kSlice:
      return evaluate_slice(expression, scope);
    case Kind::kCall:
      return call(expression, scope, nullptr);
    case Kind::kFilter:
    case Kind::kTest:
      return evaluate_filter_or_test(expression, scope);
    case Kind::kNot:
    case Kind::kAnd:
    case Kind::kOr:
    case Kind::kConditional:
      return evaluate_logic(expression, scope);
    case Kind::kComparison:
      return evaluate_comparison(expression, scope);
    case Kind::kComparedTo:
    case Kind::kKeyword:
    case Kind::kSpread:
    case Kind::kSpreadKeywords:
      break;
  }
  // The parent gives such a wrapper its meaning.
  return evaluate(expression.operands[0], scope);
}

Value Evaluator::evaluate_collection(const Expression& expression, const Scope& scope) {
  Budget::Lease lease;
  lease.grow(expression.operands.size() * sizeof(Value));
  Items items;
  for (const Expression& operand : expression.operands) items.push_back(evaluate(operand, scope));
  if (expression.kind == Kind::kList) return Value::list(std::move(items));
  if (expression.kind == Kind::kTuple) return Value::tuple(std::move(items));
  Dict dict;
  for (std::size_t i = 0; i < items.size(); i += 2) dict.set(items[i], items[i + 1]);
  return dict;
}

Value Evaluator::evaluate_operation(const Expression& expression, const Scope& scope) {
  const Value left = evaluate(expression.operands[0], scope);
  if (expression.kind == Kind::kAttribute) return get_attribute(left, expression.value);
  if (expression.kind == Kind::kNegate) return negate(left);
  const Value right = evaluate(expression.operands[1], scope);
  return expression.kind == Kind::kItem ? get_item(left, right) : expression.apply(left, right);
}

Value Evaluator::evaluate_logic(const Expression& expression, const Scope& scope) {
  Value first = evaluate(expression.operands[0], scope);
  if (expression.kind == Kind::kNot) return !first.truthy();
  if (expression.kind == Kind::kConditional) return evaluate(expression.operands[first.truthy() ? 1 : 2], scope);
  if (first.truthy() == (expression.kind == Kind::kOr)) return first;
  return evaluate(expression.operands[1], scope);
}

Value Evaluator::evaluate_slice(const Expression& expression, const Scope& scope) {
  Items parts;
  for (const Expression& operand : expression.operands) parts.push_back(evaluate(operand, scope));
  return get_slice(parts[0], parts[1], parts[2], parts[3]);
}

Value Evaluator::evaluate_comparison(const Expression& expression, const Scope& scope) {
  Value left = evaluate(expression.operands[0], scope);
  for (const Expression& link : std::span(expression.operands).subspan(1)) {
    Value right = evaluate(link.operands[0], scope);
    if (!link.apply(left, right).truthy()) return false;
    left = std::move(right);
  }
  return true;
}

Value Evaluator::evaluate_filter_or_test(const Expression& expression, const Scope& scope) {
  const Value subject = evaluate(expression.operands[0], scope);
  Budget::Lease lease;
  const Arguments arguments = evaluate_arguments(expression, scope, lease);
  if (expression.kind == Kind::kTest) return apply_test(expression.name(), subject, arguments);
  return apply_filter(expression.name(), subject, arguments);
}

Arguments Evaluator::evaluate_arguments(const Expression& call, const Scope& scope, Budget::Lease& lease) {
  Arguments arguments{.callee = name_of_callee(call)};
  for (const Expression& argument : std::span(call.operands).subspan(1)) {
    Value value = evaluate(argument, scope);
    if (argument.kind == Kind::kKeyword) {
      add_keyword(arguments, argument.value, value);
    } else if (argument.kind == Kind::kSpreadKeywords) {
      for (const auto& [name, item] : value.dict()) add_keyword(arguments, name, item);
    } else if (argument.kind == Kind::kSpread) {
      value = iterate(value);
      lease.grow(value.length() * sizeof(Value));
      arguments.positional.insert(arguments.positional.end(), value.items().begin(), value.items().end());
    } else {
      lease.grow(sizeof(Value));
      arguments.positional.push_back(std::move(value));
    }
  }
  return arguments;
}

Value Evaluator::call(const Expression& call, const Scope& scope, const Value* caller) {
  const Value function = evaluate(call.operands[0], scope);
  Budget::Lease lease;
  Arguments arguments = evaluate_arguments(call, scope, lease);
  if (caller != nullptr) add_keyword(arguments, "caller", *caller);
  function.require_defined();
  if (function.object() == nullptr) raise("a value of type {} cannot be called", function.type_name());
  return function.object()->call(arguments);
}

void Evaluator::assign(const Expression& target, const Value& value, Scope& scope) {
  if (target.kind == Kind::kVariable) return scope.variables().set(target.value, value);
  if (target.kind == Kind::kAttribute) {
    const Value owner = evaluate(target.operands[0], scope);
    auto* space = object_cast<Namespace>(owner);
    if (space == nullptr) raise("'{}' is not a namespace, so its attributes cannot be set", target.operands[0].name());
    return space->attributes().set(target.value, value);
  }
  const Value parts = iterate(value);
  if (parts.length() != target.operands.size()) {
    raise("expected {} values to unpack, got {}", target.operands.size(), parts.length());
  }
  for (std::size_t i = 0; i < parts.length(); ++i) assign(target.operands[i], parts.items()[i], scope);
}

}  // namespace outrider::jinja
