#include "grammar/schema_keywords.h"

#include <nlohmann/json.hpp>

namespace outrider::grammar {
namespace {

const Json* tuple_of(const Json& node) {
  const Json* items = member(node, "items");
  return items != nullptr && items->is_array() ? items : member(node, "prefixItems");
}

}  // namespace

std::vector<const Json*> schemas_of_property(const JsonSchema& schema, const Json& node, const std::string& name) {
  std::vector<const Json*> found;
  if (const Json* properties = member(node, "properties")) {
    if (const Json* own = member(*properties, name)) found.push_back(own);
  }
  if (const Json* patterns = member(node, "patternProperties")) {
    for (const auto& [pattern, property] : patterns->get_ref<const Json::object_t&>()) {
      if (schema.matches(pattern, name)) found.push_back(&property);
    }
  }
  if (const Json* other = schema_of_other_properties(node); other && found.empty()) found.push_back(other);
  return found;
}

const Json* schema_of_other_properties(const Json& node) {
  const Json* other = member(node, "additionalProperties");
  return other != nullptr ? other : member(node, "unevaluatedProperties");
}

const Json* schema_of_item(const Json& node, std::size_t index) {
  if (index < tuple_size_of(node)) return &(*tuple_of(node))[index];
  const Json* rest = member(node, "items");
  if (rest != nullptr && rest->is_array()) rest = member(node, "additionalItems");
  return rest != nullptr ? rest : member(node, "unevaluatedItems");
}

std::size_t tuple_size_of(const Json& node) { return tuple_of(node) == nullptr ? 0 : tuple_of(node)->size(); }

std::vector<std::pair<std::string, const Json*>> dependencies_of(const Json& node) {
  std::vector<std::pair<std::string, const Json*>> found;
  for (const char* keyword : {"dependencies", "dependentRequired", "dependentSchemas"}) {
    const Json* dependencies = member(node, keyword);
    if (dependencies == nullptr) continue;
    for (const auto& [name, need] : dependencies->get_ref<const Json::object_t&>()) found.emplace_back(name, &need);
  }
  return found;
}

Bound bound_of(const Json& node, bool upper) {
  const Json* inclusive = member(node, upper ? "maximum" : "minimum");
  const Json* exclusive = member(node, upper ? "exclusiveMaximum" : "exclusiveMinimum");
  // In draft 4, the one only qualifies the other.
  if (exclusive != nullptr && exclusive->is_boolean()) return {inclusive, exclusive->get<bool>()};
  return stricter({inclusive, false}, {exclusive, true}, upper);
}

Bound stricter(Bound a, Bound b, bool upper) {
  if (a.value == nullptr || b.value == nullptr) return a.value != nullptr ? a : b;
  if (*a.value == *b.value) return a.exclusive ? a : b;
  return (*a.value < *b.value) == upper ? a : b;
}

}  // namespace outrider::grammar
