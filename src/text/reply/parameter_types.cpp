#include "text/reply/parameter_types.h"

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>

#include "base/lower_case.h"
#include "base/parse_json.h"
#include "outrider/error.h"
#include "text/reply/declared_types.h"
#include "text/reply/json_text.h"
#include "text/reply/json_value_reader.h"
#include "text/reply/mark_quoter.h"
#include "text/reply/misfits.h"
#include "text/reply/python_literal.h"

namespace outrider::reply {
namespace {

// So many arguments that could each be of two types are tried in every combination.
constexpr std::size_t kMostCombined = 8;

// A text as something other than a string.
struct Literal {
  std::string json;  // Keeps all the digits of a number.
  Json value;
  bool may_be_string = false;
};

// Templates print some values as Python does. Where a string is allowed too, only what they print counts.
std::optional<std::string> literal_json(std::string text, JsonTypes types) {
  const bool may_be_string = (types & kStringType).any();
  if (text.empty() || (may_be_string && (is_space(text.front()) || is_space(text.back())))) return {};
  if (types == kEveryType && text.find('\n') != std::string::npos) return {};
  if (std::optional<std::string> json = as_json(text)) return json;
  const bool is_printed = text == "True" || text == "False" || text == "None" || text[0] == '[' || text[0] == '{';
  if (may_be_string) return is_printed ? python_literal_as_json(text) : std::nullopt;
  if (std::optional<std::string> json = python_literal_as_json(text)) return json;
  text = lower_case(text);
  return text == "true" || text == "false" || text == "null" ? std::optional(text) : std::nullopt;
}

std::optional<Literal> read_literal(const Json& root, const BareArgument& argument) {
  ToolSchema schema(root);
  const JsonTypes types = types_of_parameter(schema, argument.name);
  if ((types & ~kStringType).none()) return {};
  std::optional<std::string> json = literal_json(without_quotes(argument.text), types);
  if (!json) return {};
  try {
    Json value = parse_json(*json, "an argument");
    if ((type_of(value) & types & ~kStringType).none()) return {};
    return Literal{std::move(*json), std::move(value), (types & kStringType).any()};
  } catch (const Error&) {
    return {};
  }
}

bool has_cases(ToolSchema& schema, const Json& node, int depth = 0) {
  if (!node.is_object() || depth > kMaxJsonDepth || !schema.spend(node.size() + items_of(node, "allOf").size())) {
    return false;
  }
  for (const char* keyword : {"anyOf", "oneOf", "if", "not", "dependentSchemas", "dependencies"}) {
    if (node.contains(keyword)) return true;
  }
  const auto is_so = [&](const Json& part) { return has_cases(schema, part, depth + 1); };
  const Json* target = schema.target_of(node);
  return (target != nullptr && is_so(*target)) || std::ranges::any_of(items_of(node, "allOf"), is_so);
}

// An argument that may be of two types. The reading that is not in the call is kept here.
struct Doubt {
  std::size_t index;
  std::string name;
  Json other;
};

// Leaves in `call` the readings that fit best.
void settle(const Json& root, std::vector<Doubt>& doubts, Json& call) {
  ToolSchema schema(root);
  int least = count_misfits(schema, call);
  const auto try_others = [&](const std::vector<Doubt*>& chosen) {
    for (Doubt* doubt : chosen) call[doubt->name].swap(doubt->other);
    if (const int misfits = count_misfits(schema, call); misfits < least && schema.spend()) {
      least = misfits;
    } else {
      for (Doubt* doubt : chosen) call[doubt->name].swap(doubt->other);
    }
  };
  for (Doubt& doubt : doubts) {
    if (least > 0) try_others({&doubt});
  }
  for (unsigned set = 1; set < 1U << std::min(doubts.size(), kMostCombined) && least > 0 && doubts.size() > 1; ++set) {
    std::vector<Doubt*> chosen;
    for (unsigned i = 0; set >> i != 0; ++i) {
      if ((set >> i & 1) != 0) chosen.push_back(&doubts[i]);
    }
    try_others(chosen);
  }
}

}  // namespace

bool ParameterTypes::lists(const std::string& name) const {
  return schema_ && keyword_of(*schema_, "properties").contains(name);
}

bool ParameterTypes::is_string(const std::string& name) const {
  if (!schema_) return true;
  ToolSchema schema(*schema_);
  return (types_of_parameter(schema, name) & ~kStringType).none();
}

bool ParameterTypes::depends_on_others(const BareArgument& argument) const {
  if (!schema_) return false;
  ToolSchema schema(*schema_);
  if (!has_cases(schema, *schema_)) return false;
  const std::optional<Literal> literal = read_literal(*schema_, argument);
  return literal && literal->may_be_string;
}

std::vector<std::string> ParameterTypes::json_of(const std::vector<BareArgument>& arguments) const {
  std::vector<std::string> values;
  std::vector<Doubt> doubts;
  Json call = Json::object();
  for (const BareArgument& argument : arguments) {
    std::optional<Literal> literal = schema_ ? read_literal(*schema_, argument) : std::nullopt;
    const std::string text = without_quotes(argument.text);
    if (literal && literal->may_be_string) doubts.push_back({values.size(), argument.name, text});
    values.push_back(literal ? std::move(literal->json) : in_quotes(text));
    call[argument.name] = literal ? std::move(literal->value) : Json(text);
  }
  if (!doubts.empty()) settle(*schema_, doubts, call);
  for (const Doubt& doubt : doubts) {
    if (!doubt.other.is_string()) values[doubt.index] = in_quotes(arguments[doubt.index].text);
  }
  return values;
}

}  // namespace outrider::reply
