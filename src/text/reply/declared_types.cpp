#include "text/reply/declared_types.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <nlohmann/json.hpp>
#include <set>

#include "base/lower_case.h"
#include "base/parse_json.h"

namespace outrider::reply {
namespace {

// In the order of the bits. Each word has a space on both sides.
struct TypeWords {
  std::string_view names;
  std::string_view keywords;  // Those that apply to this type alone.
};

constexpr std::array<TypeWords, 6> kTypeWords{{
    {" string str ", " minLength maxLength pattern contentEncoding contentMediaType "},
    {" number integer int long float double ", " minimum maximum exclusiveMinimum exclusiveMaximum multipleOf "},
    {" boolean bool ", ""},
    {" null ", ""},
    {" array list tuple ", " items prefixItems contains minItems maxItems uniqueItems unevaluatedItems "},
    {" object dict ",
     " properties patternProperties additionalProperties propertyNames required minProperties maxProperties "
     "dependentRequired dependentSchemas unevaluatedProperties "},
}};

JsonTypes types_with(std::string_view TypeWords::* list, const std::string& word) {
  JsonTypes types;
  const std::string spaced = " " + word + " ";
  for (std::size_t i = 0; i < kTypeWords.size(); ++i)
    types[i] = (kTypeWords[i].*list).find(spaced) != std::string::npos;
  return types;
}

// Schemas that were written for Gemini have the names in capitals.
JsonTypes type_named(std::string_view name) { return types_with(&TypeWords::names, lower_case(name)); }

JsonTypes implied_types(const Json& node) {
  JsonTypes types;
  for (const auto& [keyword, value] : node.get_ref<const Json::object_t&>()) {
    // Draft 3's `required` is a flag of any property.
    if (keyword != "required" || value.is_array()) types |= types_with(&TypeWords::keywords, keyword);
  }
  const Json& format = keyword_of(node, "format");
  if (!format.is_string()) return types;
  const auto& name = format.get_ref<const std::string&>();
  const bool is_number = name.starts_with("int") || name.starts_with("uint") || name == "float" || name == "double";
  return types | type_named(is_number ? "number" : "string");
}

// zod writes an absent value as {"not": {}}.
bool allows_nothing(const Json& node) { return node == false || keyword_of(node, "not") == Json::object(); }

class TypeReader {
 public:
  explicit TypeReader(ToolSchema& schema) : schema_(schema) {}

  // Empty if the node says nothing.
  std::optional<JsonTypes> read(const Json& node, int depth = 0) {
    if (allows_nothing(node)) return JsonTypes();
    if (!node.is_object() || depth > kMaxJsonDepth || !schema_.spend(node.size())) return {};
    // A node that is still being read adds nothing to itself.
    const auto [entry, is_new] = known_.try_emplace(&node, JsonTypes());
    if (!is_new) return entry->second;
    std::optional<JsonTypes> types = own_types(node);
    if (!types) types = combined_types(node, depth + 1);
    if (types && keyword_of(node, "nullable") == true) *types |= type_named("null");
    return entry->second = types;
  }

  void find_parameter(const Json& node, const std::string& name, std::vector<const Json*>& found, int depth = 0) {
    if (!node.is_object() || depth > kMaxJsonDepth || !schema_.spend(node.size()) || !searched_.insert(&node).second) {
      return;
    }
    const std::size_t before = found.size();
    std::ranges::copy(schema_.schemas_of_property(node, name), std::back_inserter(found));
    const auto search = [&](const Json& part) { find_parameter(part, name, found, depth + 1); };
    if (const Json* target = schema_.target_of(node)) search(*target);
    for (const char* keyword : {"then", "else"}) search(keyword_of(node, keyword));
    for (const char* keyword : {"allOf", "anyOf", "oneOf", "dependentSchemas", "dependencies"}) {
      if (const Json& parts = keyword_of(node, keyword); schema_.spend(parts.size()))
        std::ranges::for_each(parts, search);
    }
    const Json& rest = keyword_of(node, "unevaluatedProperties");
    if (found.size() == before && !rest.is_null()) found.push_back(&rest);
  }

 private:
  std::optional<JsonTypes> own_types(const Json& node) {
    JsonTypes types;
    const std::vector<Json>& values = items_of(node, "enum");
    if (!schema_.spend(values.size() / 8 + keyword_of(node, "type").size())) return {};
    for (const Json& value : values) types |= type_of(value);
    if (node.contains("const")) types |= type_of(node["const"]);
    const JsonTypes named = named_types(node);
    if (named.any()) types = (types & named).any() ? types & named : named;
    return types.any() ? std::optional(types) : std::nullopt;
  }

  std::optional<JsonTypes> combined_types(const Json& node, int depth) {
    std::optional<JsonTypes> types;
    const auto add = [&](std::optional<JsonTypes> more) {
      if (more) types = types.value_or(JsonTypes()) | *more;
    };
    if (const Json* target = schema_.target_of(node)) add(read(*target, depth));
    if (!schema_.spend(items_of(node, "allOf").size())) return types;
    for (const Json& part : items_of(node, "allOf")) add(read(part, depth));
    for (const char* keyword : {"anyOf", "oneOf"}) {
      if (!schema_.spend(items_of(node, keyword).size())) break;
      for (const Json& option : items_of(node, keyword)) add(read(option, depth).value_or(kEveryType));
    }
    if (node.contains("if")) {
      for (const char* keyword : {"then", "else"}) add(read(keyword_of(node, keyword), depth).value_or(kEveryType));
    }
    if (const JsonTypes implied = implied_types(node); !types && implied.any()) types = implied;
    return types;
  }

  ToolSchema& schema_;
  std::map<const Json*, std::optional<JsonTypes>> known_;
  std::set<const Json*> searched_;
};

}  // namespace

JsonTypes type_of(const Json& value) { return type_named(value.type_name()); }

JsonTypes named_types(const Json& node) {
  JsonTypes types;
  // A single name iterates as a list of one.
  for (const Json& name : keyword_of(node, "type")) {
    if (name.is_string()) types |= type_named(name.get_ref<const std::string&>());
  }
  return types;
}

bool allows_only_whole_numbers(const Json& node) {
  const Json& names = keyword_of(node, "type");
  const auto has = [&](const char* name) { return std::find(names.begin(), names.end(), name) != names.end(); };
  return has("integer") && !has("number");
}

JsonTypes declared_types(ToolSchema& schema, const Json& node) {
  return TypeReader(schema).read(node).value_or(kEveryType);
}

JsonTypes types_of_parameter(ToolSchema& schema, const std::string& name) {
  TypeReader reader(schema);
  std::vector<const Json*> nodes;
  reader.find_parameter(schema.root(), name, nodes);
  JsonTypes types;
  bool is_free = false;
  for (const Json* node : nodes) {
    const std::optional<JsonTypes> declared = reader.read(*node);
    types |= declared.value_or(JsonTypes());
    is_free |= !declared && (node->is_object() || *node == true);
  }
  return types.none() && is_free ? kEveryType : types;
}

}  // namespace outrider::reply
