#include "grammar/schema_check.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <unordered_set>

#include "base/error.h"
#include "grammar/budget.h"
#include "grammar/schema_keywords.h"
#include "grammar/string_grammar.h"

namespace outrider::grammar {
namespace {

constexpr int kDeepestCheck = 1024;
constexpr int kMostSteps = 2'000'000;

std::string_view type_of(const Json& value) {
  if (!value.is_number()) return value.type_name();
  return value.is_number_integer() || value.get<double>() == std::trunc(value.get<double>()) ? "integer" : "number";
}

// Decimal fractions are inexact in binary, so a quotient counts as whole within rounding.
bool is_multiple(const Json& value, const Json& factor) {
  if (value.is_number_integer() && factor.is_number_integer() && factor <= INT32_MAX)
    return value.is_number_unsigned() ? value.get<std::uint64_t>() % factor.get<int>() == 0
                                      : value.get<std::int64_t>() % factor.get<int>() == 0;
  const double quotient = value.get<double>() / factor.get<double>();
  return std::abs(quotient - std::round(quotient)) <= std::abs(quotient) * 0x1p-51;
}

class Checker {
 public:
  explicit Checker(const JsonSchema& schema) : schema_(schema) {}

  bool check(const Json& node, const Json& value) {
    if (node.is_boolean()) return node.get<bool>() || breaks("false");
    if (++depth_ > kDeepestCheck) fail("the schema refers to itself without end");
    count_step();
    const Json* target = schema_.target_of(node);
    const bool holds =
        (target == nullptr || check(*target, value)) &&
        (schema_.is_only_reference(node) || (check_value(node, value) && check_combinations(node, value)));
    --depth_;
    return holds;
  }

  bool check_value(const Json& node, const Json& value) {
    if (const Json* type = member(node, "type"); type && !allows_type(*type, type_of(value))) return breaks("type");
    if (const Json* constant = member(node, "const"); constant && identity_of(*constant) != identity_of(value))
      return breaks("const");
    if (const Json* list = member(node, "enum"); list && !schema_.listing_of(*list).values.contains(identity_of(value)))
      return breaks("enum");
    if (value.is_number()) return check_number(node, value);
    if (value.is_string()) return check_string(node, value.get_ref<const std::string&>());
    if (value.is_array()) return check_array(node, value);
    return !value.is_object() || (check_properties(node, value) && check_dependencies(node, value));
  }

  std::string violation() const {
    return fmt::format("\"{}\" at {:.256}", keyword_, where_.empty() ? "the top" : where_);
  }

 private:
  void count_step() {
    Budget::check();
    if (++steps_ > kMostSteps) fail("checking the reply against the schema takes too long");
  }

  bool breaks(std::string_view keyword) {
    keyword_ = keyword;
    where_.clear();
    return false;
  }

  bool check_child(const Json& node, const Json& value, std::string_view step) {
    if (check(node, value)) return true;
    where_ = fmt::format("/{}{}", step, where_);
    return false;
  }

  bool check_size(const Json& node, std::size_t size, const char* least, const char* most) {
    if (const Json* limit = member(node, least); limit && *limit > size) return breaks(least);
    if (const Json* limit = member(node, most); limit && *limit < size) return breaks(most);
    return true;
  }

  bool check_number(const Json& node, const Json& value) {
    if (const auto [least, exclusive] = bound_of(node, false); least && (exclusive ? value <= *least : value < *least))
      return breaks(exclusive ? "exclusiveMinimum" : "minimum");
    if (const auto [most, exclusive] = bound_of(node, true); most && (exclusive ? value >= *most : value > *most))
      return breaks(exclusive ? "exclusiveMaximum" : "maximum");
    const Json* factor = member(node, "multipleOf");
    return factor == nullptr || is_multiple(value, *factor) || breaks("multipleOf");
  }

  bool check_string(const Json& node, const std::string& text) {
    const auto characters = std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xC0) != 0x80; });
    const Json* pattern = member(node, "pattern");
    const StringGrammar* grammar = schema_.grammar_of(node);
    return check_size(node, characters, "minLength", "maxLength") &&
           (grammar == nullptr || grammar->matches(text) || breaks("x-grammar")) &&
           (pattern == nullptr || schema_.matches(pattern->get<std::string>(), text) || breaks("pattern"));
  }

  bool check_array(const Json& node, const Json& items) {
    const Json* unique = member(node, "uniqueItems");
    std::unordered_set<std::string> seen;
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (const Json* item = schema_of_item(node, i); item && !check_child(*item, items[i], std::to_string(i)))
        return false;
      if (unique && *unique == true && !seen.insert(identity_of(items[i])).second) return breaks("uniqueItems");
    }
    if (const Json* wanted = member(node, "contains")) {
      const auto found = std::ranges::count_if(items, [&](const Json& item) { return check(*wanted, item); });
      if (found == 0 && !node.contains("minContains")) return breaks("contains");
      if (!check_size(node, found, "minContains", "maxContains")) return false;
    }
    return check_size(node, items.size(), "minItems", "maxItems");
  }

  static bool has_all(const Json& object, const Json& names) {
    return std::ranges::all_of(names, [&](const Json& name) { return object.contains(name.get<std::string>()); });
  }

  bool check_properties(const Json& node, const Json& object) {
    const Json* names = member(node, "propertyNames");
    for (const auto& [name, value] : object.get_ref<const Json::object_t&>()) {
      if (names != nullptr && !check(*names, name)) return breaks("propertyNames");
      for (const Json* property : schemas_of_property(schema_, node, name)) {
        if (property == schema_of_other_properties(node) && *property == false) return breaks("additionalProperties");
        if (!check_child(*property, value, name)) return false;
      }
    }
    if (const Json* required = member(node, "required");
        required && required->is_array() && !has_all(object, *required))
      return breaks("required");
    return check_size(node, object.size(), "minProperties", "maxProperties");
  }

  bool check_dependencies(const Json& node, const Json& object) {
    for (const char* keyword : {"dependencies", "dependentRequired", "dependentSchemas"}) {
      const Json* dependencies = member(node, keyword);
      if (dependencies == nullptr) continue;
      for (const auto& [name, need] : dependencies->get_ref<const Json::object_t&>()) {
        if (object.contains(name) && !(need.is_array() ? has_all(object, need) : check(need, object)))
          return breaks(keyword);
      }
    }
    return true;
  }

  // Stops counting at `enough`.
  int options_that_hold(const Json& list, const Json& value, int enough) {
    const Listing& listing = schema_.listing_of(list);
    int count = 0;
    const auto try_all = [&](const std::vector<const Json*>& options) {
      for (const Json* option : options) count += count < enough && check(*option, value) ? 1 : 0;
    };
    const auto listed = listing.values.empty() ? listing.values.end() : listing.values.find(identity_of(value));
    if (listed != listing.values.end()) try_all(listed->second);
    try_all(listing.other_options);
    return count;
  }

  bool check_combinations(const Json& node, const Json& value) {
    const auto holds = [&](const Json& branch) { return check(branch, value); };
    if (const Json* all = member(node, "allOf"); all && !std::ranges::all_of(*all, holds)) return false;
    if (const Json* any = member(node, "anyOf"); any && options_that_hold(*any, value, 1) == 0) return breaks("anyOf");
    if (const Json* one = member(node, "oneOf"); one && options_that_hold(*one, value, 2) != 1) return breaks("oneOf");
    if (const Json* banned = member(node, "not"); banned && holds(*banned)) return breaks("not");
    const Json* condition = member(node, "if");
    const Json* consequence = condition == nullptr ? nullptr : member(node, holds(*condition) ? "then" : "else");
    return consequence == nullptr || holds(*consequence);
  }

  const JsonSchema& schema_;
  int depth_ = 0;
  int steps_ = 0;
  std::string_view keyword_;
  std::string where_;
};

}  // namespace

std::optional<std::string> find_violation(const JsonSchema& schema, const Json& node, const Json& value) {
  Checker checker(schema);
  if (checker.check(node, value)) return {};
  return checker.violation();
}

bool fits_own_keywords(const JsonSchema& schema, const Json& node, const Json& value) {
  return Checker(schema).check_value(node, value);
}

}  // namespace outrider::grammar
