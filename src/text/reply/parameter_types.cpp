#include "text/reply/parameter_types.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

namespace outrider::reply {
namespace {

constexpr int kDeepest = 32;

JsonTypes type_named(std::string_view name) {
  constexpr std::array<std::string_view, 6> kNames = {"string", "number", "boolean", "null", "array", "object"};
  const auto* found = std::ranges::find(kNames, name == "integer" ? "number" : name);
  return found == kNames.end() ? JsonTypes() : JsonTypes().set(found - kNames.begin());
}

// Null if it is absent.
const Json& member(const Json& node, const char* key) {
  static const Json kNull;
  const auto found = node.find(key);
  return found == node.end() ? kNull : *found;
}

class TypeReader {
 public:
  explicit TypeReader(const Json& root) : root_(root) {}

  JsonTypes types_of(const Json& schema, int depth = 0) {
    JsonTypes types;
    if (depth > kDeepest) return types;
    // A single name iterates as a list of one.
    for (const Json& name : member(schema, "type")) {
      if (name.is_string()) types |= type_named(name.get_ref<const std::string&>());
    }
    if (types.any()) return types;
    for (const Json& value : member(schema, "enum")) types |= type_named(value.type_name());
    if (schema.contains("const")) types |= type_named(schema["const"].type_name());
    for (const char* keyword : {"anyOf", "oneOf", "allOf"}) {
      for (const Json& option : member(schema, keyword)) types |= types_of(option, depth + 1);
    }
    if (schema.contains("properties")) types |= type_named("object");
    if (schema.contains("items")) types |= type_named("array");
    const Json& reference = member(schema, "$ref");
    return reference.is_string() ? types | types_at(reference.get<std::string>(), depth + 1) : types;
  }

 private:
  JsonTypes types_at(const std::string& reference, int depth) {
    const auto [entry, is_new] = followed_.try_emplace(reference);
    if (!is_new || !reference.starts_with('#')) return entry->second;
    try {
      return entry->second = types_of(root_.at(Json::json_pointer(reference.substr(1))), depth);
    } catch (const Json::exception&) {
      return {};
    }
  }

  const Json& root_;
  std::map<std::string, JsonTypes> followed_;
};

}  // namespace

JsonTypes type_of_json(std::string_view text) {
  switch (text.front()) {
    case '"':
      return kStringType;
    case '{':
      return type_named("object");
    case '[':
      return type_named("array");
    case 'n':
      return type_named("null");
    default:
      return type_named(text.front() == 't' || text.front() == 'f' ? "boolean" : "number");
  }
}

ParameterTypes read_parameter_types(const Json& schema) {
  ParameterTypes types;
  const Json& properties = member(schema, "properties");
  if (!properties.is_object()) return types;
  TypeReader reader(schema);
  for (const auto& [name, property] : properties.get_ref<const Json::object_t&>()) {
    types[name] = reader.types_of(property);
  }
  return types;
}

}  // namespace outrider::reply
