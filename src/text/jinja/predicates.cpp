// Jinja's tests: what may follow `is`.
#include <map>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace outrider::jinja {
namespace {

template <Value::Type kType>
bool has_type(const Value& value) {
  return value.type() == kType;
}

template <bool kWanted>
bool is_boolean(const Value& value) {
  return value.type() == Value::Type::kBool && value.truthy() == kWanted;
}

bool is_defined(const Value& value) { return !value.is_undefined(); }
bool is_even(const Value& value) { return equal(modulo(value, 2), 0); }
bool is_odd(const Value& value) { return equal(modulo(value, 2), 1); }
bool is_lowercase(const Value& value) { return call_method(stringify(value), "islower").truthy(); }
bool is_uppercase(const Value& value) { return call_method(stringify(value), "isupper").truthy(); }
bool names_filter(const Value& value) { return value.is_string() && find_filter(value.string()) != nullptr; }
bool names_test(const Value& value) { return value.is_string() && find_test(value.string()) != nullptr; }

bool is_callable(const Value& value) {
  return value.is_undefined() || (value.object() != nullptr && value.object()->is_callable());
}

// Anything with a length and a subscript.
bool is_sequence(const Value& value) {
  return value.is_undefined() || value.is_string() || value.is_list() || value.is_tuple() || value.is_dict();
}

Value divisible_by(const Value& value, const Arguments& arguments) {
  return equal(modulo(value, arguments.only("num")), 0);
}

Value same_as(const Value& value, const Arguments& arguments) {
  const Value other = arguments.only("other");
  if (value.type() != other.type()) return false;
  return value.is_number() || value.is_string() ? equal(value, other) : value.shares_storage_with(other);
}

// Applies the operator that the test is named after.
Value compare(const Value& value, const Arguments& arguments) {
  static const std::map<std::string_view, std::string_view> kSymbols = {
      {"eq", "=="}, {"equalto", "=="}, {"ne", "!="},         {"lt", "<"},  {"lessthan", "<"},
      {"le", "<="}, {"gt", ">"},       {"greaterthan", ">"}, {"ge", ">="},
  };
  const auto symbol = kSymbols.find(arguments.callee);
  return binary_operator(symbol == kSymbols.end() ? arguments.callee : symbol->second)(value, arguments.only("seq"));
}

}  // namespace

const BuiltinTable& tests() {
  static const BuiltinTable kTable = {
      {"!=", compare},
      {"<", compare},
      {"<=", compare},
      {"==", compare},
      {">", compare},
      {">=", compare},
      {"boolean", without_arguments<has_type<Value::Type::kBool>>},
      {"callable", without_arguments<is_callable>},
      {"defined", without_arguments<is_defined>},
      {"divisibleby", divisible_by},
      {"eq", compare},
      {"equalto", compare},
      {"escaped", without_arguments<&Value::is_markup>},
      {"even", without_arguments<is_even>},
      {"false", without_arguments<is_boolean<false>>},
      {"filter", without_arguments<names_filter>},
      {"float", without_arguments<has_type<Value::Type::kFloat>>},
      {"ge", compare},
      {"greaterthan", compare},
      {"gt", compare},
      {"in", compare},
      {"integer", without_arguments<has_type<Value::Type::kInt>>},
      {"iterable", without_arguments<is_iterable>},
      {"le", compare},
      {"lessthan", compare},
      {"lower", without_arguments<is_lowercase>},
      {"lt", compare},
      {"mapping", without_arguments<&Value::is_dict>},
      {"ne", compare},
      {"none", without_arguments<&Value::is_none>},
      {"number", without_arguments<&Value::is_number>},
      {"odd", without_arguments<is_odd>},
      {"sameas", same_as},
      {"sequence", without_arguments<is_sequence>},
      {"string", without_arguments<&Value::is_string>},
      {"test", without_arguments<names_test>},
      {"true", without_arguments<is_boolean<true>>},
      {"undefined", without_arguments<&Value::is_undefined>},
      {"upper", without_arguments<is_uppercase>},
  };
  return kTable;
}

}  // namespace outrider::jinja
