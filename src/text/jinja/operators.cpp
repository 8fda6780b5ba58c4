#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <compare>
#include <map>

#include "text/jinja/error.h"
#include "text/jinja/formatting.h"
#include "text/jinja/objects.h"
#include "text/jinja/printing.h"

namespace outrider::jinja {
namespace {

[[noreturn]] void raise_unsupported(std::string_view symbol, const Value& left, const Value& right) {
  left.require_defined();
  right.require_defined();
  raise("'{}' does not apply to {} and {}", symbol, left.type_name(), right.type_name());
}

void require_numbers(std::string_view symbol, const Value& left, const Value& right) {
  if (!left.is_number() || !right.is_number()) raise_unsupported(symbol, left, right);
}

void require_divisible(std::string_view symbol, const Value& left, const Value& right) {
  require_numbers(symbol, left, right);
  if (!right.truthy()) raise("division by zero");
}

bool both_integral(const Value& left, const Value& right) { return left.is_integral() && right.is_integral(); }

bool same_sequence_type(const Value& left, const Value& right) {
  return (left.is_list() && right.is_list()) || (left.is_tuple() && right.is_tuple());
}

// Leaving out the most negative integer keeps negation and division from overflowing.
Int checked(bool overflowed, const Int& result) {
  if (Int negated = 0; overflowed || __builtin_sub_overflow(Int{0}, result, &negated)) {
    raise("an integer needs more than 128 bits");
  }
  return result;
}

Int multiply_integers(Int left, Int right) {
  Int product = 0;
  return checked(__builtin_mul_overflow(left, right, &product), product);
}

Value concatenate(const Value& left, const Value& right) {
  TextBuilder out;
  print(out, left);
  print(out, right);
  return out.take();
}

Value add_strings(const Value& left, const Value& right) {
  if (!left.is_markup() && !right.is_markup()) return concatenate(left, right);
  const auto escaped = [](const Value& text) { return text.is_markup() ? text.string() : escape_html(text.string()); };
  return Value::markup(escaped(left) + escaped(right));
}

Value subtract(const Value& left, const Value& right) {
  require_numbers("-", left, right);
  return add(left, negate(right));
}

Value repeat(const Value& value, const Value& count) {
  const std::size_t times = value.truthy() ? std::max<std::int64_t>(count.index(), 0) : 0;
  if (value.is_string()) {
    TextBuilder out;
    out.repeat(value.string(), times);
    return out.take();
  }
  Budget::check_room(times, value.length() * sizeof(Value));
  Items items;
  items.reserve(times * value.length());
  for (std::size_t i = 0; i < times; ++i) items.insert(items.end(), value.items().begin(), value.items().end());
  return Value::sequence(value.is_list() ? Sequence::kList : Sequence::kTuple, std::move(items));
}

Value multiply(const Value& left, const Value& right) {
  const auto repeats = [](const Value& value) { return value.is_string() || value.is_list() || value.is_tuple(); };
  if (repeats(left) && right.is_integral()) return repeat(left, right);
  if (left.is_integral() && repeats(right)) return repeat(right, left);
  require_numbers("*", left, right);
  if (both_integral(left, right)) return multiply_integers(left.integer(), right.integer());
  return left.number() * right.number();
}

Value divide(const Value& left, const Value& right) {
  require_divisible("/", left, right);
  return left.number() / right.number();
}

Value floor_divide(const Value& left, const Value& right) {
  require_divisible("//", left, right);
  if (!both_integral(left, right)) return std::round((left.number() - modulo(left, right).number()) / right.number());
  const Int quotient = left.integer() / right.integer();
  const bool rounded_up = left.integer() % right.integer() != 0 && (left.integer() < 0) != (right.integer() < 0);
  return rounded_up ? quotient - 1 : quotient;
}

Value power(const Value& left, const Value& right) {
  require_numbers("**", left, right);
  if (!left.truthy() && right.number() < 0) raise("division by zero");
  if (!both_integral(left, right) || right.integer() < 0) return std::pow(left.number(), right.number());
  Int result = 1;
  Int base = left.integer();
  for (Int exponent = right.integer(); exponent > 0; exponent /= 2) {
    Budget::spend();
    if (exponent % 2 == 1) result = multiply_integers(result, base);
    if (exponent > 1) base = multiply_integers(base, base);
  }
  return result;
}

std::partial_ordering compare(std::string_view symbol, const Value& left, const Value& right) {
  Budget::spend();
  if (both_integral(left, right)) return left.integer() <=> right.integer();
  if (left.is_number() && right.is_number()) return left.number() <=> right.number();
  if (left.is_string() && right.is_string()) {
    Budget::spend_on_bytes(std::min(left.string().size(), right.string().size()));
    return left.string() <=> right.string();
  }
  if (!same_sequence_type(left, right)) raise_unsupported(symbol, left, right);
  const auto [first, second] = std::ranges::mismatch(left.items(), right.items(), equal);
  if (first == left.items().end() || second == right.items().end()) return left.length() <=> right.length();
  return compare(symbol, *first, *second);
}

bool is_in(const Value& item, const Value& container) {
  if (container.is_undefined()) return false;
  if (container.is_dict()) return container.dict().find(item) != nullptr;
  if (container.is_string() && item.is_string()) return find_first(container.string(), item.string()) != kNotFound;
  if (container.is_sequence()) {
    return std::ranges::any_of(container.items(), [&](const Value& other) { return equal(item, other); });
  }
  auto* generator = object_cast<Generator>(container);
  if (generator == nullptr) raise_unsupported("in", item, container);
  while (const std::optional<Value> other = generator->next()) {
    if (equal(item, *other)) return true;
  }
  return false;
}

}  // namespace

Value add(const Value& left, const Value& right) {
  if (left.is_string() && right.is_string()) return add_strings(left, right);
  if (same_sequence_type(left, right)) {
    Budget::check_room(left.length() + right.length(), sizeof(Value));
    Items items;
    items.reserve(left.length() + right.length());
    for (const Value* part : {&left, &right}) items.insert(items.end(), part->items().begin(), part->items().end());
    return Value::sequence(left.is_list() ? Sequence::kList : Sequence::kTuple, std::move(items));
  }
  require_numbers("+", left, right);
  if (!both_integral(left, right)) return left.number() + right.number();
  Int sum = 0;
  return checked(__builtin_add_overflow(left.integer(), right.integer(), &sum), sum);
}

// As in Python, the remainder takes the divisor's sign.
Value modulo(const Value& left, const Value& right) {
  if (left.is_string()) return format_with_percent(left.string(), right);
  require_divisible("%", left, right);
  if (both_integral(left, right)) {
    const Int rest = left.integer() % right.integer();
    return rest != 0 && (rest < 0) != (right.integer() < 0) ? rest + right.integer() : rest;
  }
  const double rest = std::fmod(left.number(), right.number());
  if (rest == 0) return std::copysign(0.0, right.number());
  return (rest < 0) != (right.number() < 0) ? rest + right.number() : rest;
}

Value negate(const Value& value) { return value.is_integral() ? Value(-value.integer()) : Value(-value.number()); }

bool less(const Value& left, const Value& right) { return std::is_lt(compare("<", left, right)); }

BinaryOperator binary_operator(std::string_view symbol) {
  static const std::map<std::string_view, BinaryOperator> kOperators = {
      {"+", add},
      {"-", subtract},
      {"*", multiply},
      {"/", divide},
      {"//", floor_divide},
      {"%", modulo},
      {"**", power},
      {"~", concatenate},
      {"==", [](const Value& a, const Value& b) -> Value { return equal(a, b); }},
      {"!=", [](const Value& a, const Value& b) -> Value { return !equal(a, b); }},
      {"<", [](const Value& a, const Value& b) -> Value { return less(a, b); }},
      {"<=", [](const Value& a, const Value& b) -> Value { return std::is_lteq(compare("<=", a, b)); }},
      {">", [](const Value& a, const Value& b) -> Value { return std::is_gt(compare(">", a, b)); }},
      {">=", [](const Value& a, const Value& b) -> Value { return std::is_gteq(compare(">=", a, b)); }},
      {"in", [](const Value& a, const Value& b) -> Value { return is_in(a, b); }},
      {"not in", [](const Value& a, const Value& b) -> Value { return !is_in(a, b); }},
  };
  return kOperators.at(symbol);
}

}  // namespace outrider::jinja
