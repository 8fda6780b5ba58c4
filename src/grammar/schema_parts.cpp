#include "grammar/schema_parts.h"

#include <algorithm>
#include <climits>
#include <map>
#include <nlohmann/json.hpp>

#include "grammar/budget.h"
#include "grammar/schema_check.h"

namespace outrider::grammar {
namespace {

constexpr int kDeepestLook = 2;
constexpr std::size_t kMostValuesLookedAt = 256;

// The constraints, with the types that they suggest.
const std::map<std::string_view, Types>& constraints() {
  static const auto kConstraints = [] {
    std::map<std::string_view, Types> found;
    const auto add = [&](Types types, std::initializer_list<std::string_view> keywords) {
      for (const std::string_view keyword : keywords) found[keyword] = types;
    };
    add(kObjects, {"properties", "required", "additionalProperties", "patternProperties", "propertyNames",
                   "minProperties", "maxProperties", "dependencies", "dependentRequired", "dependentSchemas"});
    add(kArrays, {"items", "prefixItems", "minItems", "maxItems", "contains", "uniqueItems"});
    add(kStrings, {"pattern", "minLength", "maxLength", "x-grammar"});
    add(kNumbers | kIntegers, {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"});
    add(0, {"type", "const", "enum", "anyOf", "oneOf", "not", "if", "format", "unevaluatedProperties",
            "unevaluatedItems"});
    return found;
  }();
  return kConstraints;
}

Parts from_document(const JsonSchema& schema, Parts parts) {
  std::erase_if(parts, [&](const Json* part) { return schema.is_derived(*part); });
  return parts;
}

bool is_empty_at(const JsonSchema& schema, const Parts& parts, Types types, int depth) {
  Budget::check();
  types &= declared_types(parts);
  if (types == 0) return true;
  for (const Json* part : parts) {
    const auto values = listed_values(*part);
    if (!values || values->size() > kMostValuesLookedAt) continue;
    return std::ranges::none_of(*values, [&](const Json& value) {
      return std::ranges::all_of(parts, [&](const Json* other) {
        return depth > 0 || is_exclusion(schema, *other) ? !find_violation(schema, *other, value)
                                                         : fits_own_keywords(schema, *other, value);
      });
    });
  }
  if ((types & ~(kNumbers | kIntegers)) == 0) {
    const Bound least = bound_of(parts, false);
    const Bound most = bound_of(parts, true);
    if (least.value == nullptr || most.value == nullptr) return false;
    return least.exclusive || most.exclusive ? *least.value >= *most.value : *least.value > *most.value;
  }
  return types == kObjects && depth < kDeepestLook &&
         std::ranges::any_of(
             required_by(parts),
             [&](const std::string& name) {
               return is_empty_at(schema, gathered(schema, property_of(schema, parts, name)), kAllTypes, depth + 1);
             });
}

}  // namespace

bool is_constraint(std::string_view keyword) { return constraints().contains(keyword); }

Parts gathered(const JsonSchema& schema, Parts nodes, Parts parts) {
  std::set<const Json*> seen(parts.begin(), parts.end());
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const Json& node = *nodes[i];
    if (!seen.insert(&node).second) continue;
    if (node == false) parts.push_back(&node);
    if (const Json* target = schema.target_of(node)) nodes.push_back(target);
    if (node.is_boolean() || schema.is_only_reference(node)) continue;
    const auto& keywords = node.get_ref<const Json::object_t&>();
    if (std::ranges::any_of(keywords, [](const auto& entry) { return is_constraint(entry.first); }))
      parts.push_back(&node);
    if (const Json* all = member(node, "allOf")) {
      for (const Json& child : *all) nodes.push_back(&child);
    }
  }
  return parts;
}

Parts values_of(const Parts& parts, std::string_view keyword) {
  Parts values;
  for (const Json* part : parts) {
    if (const Json* value = member(*part, keyword)) values.push_back(value);
  }
  return values;
}

bool is_exclusion(const JsonSchema& schema, const Json& part) {
  return member(part, kExclusion) != nullptr && schema.is_derived(part);
}

Parts excluded_by(const JsonSchema& schema, const Parts& parts, std::string_view keyword) {
  Parts excluded;
  for (const Json* part : parts) {
    if (is_exclusion(schema, *part)) excluded.push_back(member(*part, "not"));
  }
  return values_of(excluded, keyword);
}

Types declared_types(const Parts& parts) {
  if (std::ranges::any_of(parts, [](const Json* part) { return part->is_boolean() && !part->get<bool>(); })) return 0;
  Types types = kAllTypes;
  for (const Json* type : values_of(parts, "type")) {
    for (std::size_t i = 0; i < std::size(kTypeNames); ++i) {
      if (!allows_type(*type, kTypeNames[i])) types &= ~(1U << i);
    }
  }
  return types;
}

Types written_types(const JsonSchema& schema, const Parts& parts) {
  const Types declared = declared_types(parts);
  const Parts own = from_document(schema, parts);
  if (declared == 0 || !values_of(own, "type").empty()) return declared;
  Types suggested = 0;
  for (const Json* part : own) {
    if (listed_values(*part)) return declared;
    for (const auto& [keyword, value] : part->get_ref<const Json::object_t&>()) {
      if (const auto found = constraints().find(keyword); found != constraints().end()) suggested |= found->second;
    }
  }
  return suggested == 0 ? declared : declared & suggested;
}

Sizes sizes_of(const Parts& parts, const char* least, const char* most) {
  const auto count = [](const Json* limit) {
    return static_cast<int>(std::min<double>(limit->get<double>(), INT_MAX));
  };
  Sizes sizes{0, INT_MAX};
  for (const Json* limit : values_of(parts, least)) sizes.least = std::max(sizes.least, count(limit));
  for (const Json* limit : values_of(parts, most)) sizes.most = std::min(sizes.most, count(limit));
  return sizes;
}

Bound bound_of(const Parts& parts, bool upper) {
  Bound bound;
  for (const Json* part : parts) bound = stricter(bound, bound_of(*part, upper), upper);
  return bound;
}

std::set<std::string> required_by(const Parts& parts) {
  std::set<std::string> names;
  for (const Json* list : values_of(parts, "required")) {
    if (list->is_array()) names.insert(list->begin(), list->end());
  }
  return names;
}

std::vector<std::string> property_names(const Parts& parts) {
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const Json* properties : values_of(parts, "properties")) {
    for (const auto& [name, property] : properties->get_ref<const Json::object_t&>()) {
      if (seen.insert(name).second) names.push_back(name);
    }
  }
  std::ranges::set_difference(required_by(parts), seen, std::back_inserter(names));
  return names;
}

Parts property_of(const JsonSchema& schema, const Parts& parts, const std::string& name) {
  Parts property;
  for (const Json* part : parts)
    std::ranges::copy(schemas_of_property(schema, *part, name), std::back_inserter(property));
  return property;
}

bool has_unnamed_properties(const JsonSchema& schema, const Parts& parts) {
  bool are_described = false;
  for (const Json* part : parts) {
    const Json* other = schema_of_other_properties(*part);
    const bool has_patterns = member(*part, "patternProperties") != nullptr;
    if (other != nullptr && *other == false && !has_patterns) return false;
    are_described |= other != nullptr || has_patterns;
  }
  const auto named = std::ssize(property_names(from_document(schema, parts)));
  return are_described || named == 0 || sizes_of(parts, "minProperties", "maxProperties").least > named;
}

bool is_plainly_empty(const JsonSchema& schema, const Parts& parts, Types types) {
  return is_empty_at(schema, parts, types, 0);
}

}  // namespace outrider::grammar
