#include "text/reply/notations/value_grammar.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "text/reply/call_grammar.h"

namespace outrider::reply {
namespace {

constexpr int kDeepestUnion = 16;

// Returns whether it has any reference.
bool move_references(Json& node) {
  bool has_any = false;
  if (keyword_of(node, "$ref").is_string()) {
    auto& reference = node["$ref"].get_ref<std::string&>();
    if (reference == "#" || reference.starts_with("#/")) reference.insert(1, "/$defs/arguments");
    has_any = true;
  }
  if (!node.is_structured()) return has_any;
  for (Json& child : node) has_any |= move_references(child);
  return has_any;
}

// A regular expression that finds any of the texts.
std::string pattern_for(const Json& texts) {
  std::string pattern;
  for (const Json& text : texts) {
    if (!pattern.empty()) pattern += '|';
    for (const unsigned char byte : text.get<std::string>())
      pattern += byte < 0x80 ? fmt::format("\\x{:02x}", byte) : std::string(1, static_cast<char>(byte));
  }
  return pattern;
}

const Json& free_schema() {
  static const Json kFree = Json::object();
  return kFree;
}

}  // namespace

const Json& schema_of(const DemandedTool& tool) { return tool.schema != nullptr ? *tool.schema : free_schema(); }

std::vector<Member> members_of(ToolSchema& schema, const Json& node) {
  const Json* object = &node;
  while (!object->contains("properties") && schema.target_of(*object) != nullptr) object = schema.target_of(*object);
  for (const char* keyword : {"$ref", "allOf", "anyOf", "oneOf", "if", "dependentSchemas", "dependencies"}) {
    if (object->contains(keyword)) return {{std::nullopt, &free_schema(), false}};
  }
  const Json& properties = keyword_of(*object, "properties");
  const std::vector<Json>& required = items_of(*object, "required");
  std::vector<Member> members;
  for (const auto& [name, part] : properties.items()) {
    if (part != false) members.push_back({name, &part, std::ranges::count(required, Json(name)) > 0});
  }
  const Json& additional = keyword_of(*object, "additionalProperties");
  const bool has_patterns = object->contains("patternProperties");
  const Json* others = has_patterns ? &free_schema() : &additional;
  for (const Json& name : required) {
    if (name.is_string() && !properties.contains(name)) members.push_back({name.get<std::string>(), others, true});
  }
  if (has_patterns || (additional.is_null() ? properties.empty() : additional != false))
    members.push_back({std::nullopt, others, false});
  return members;
}

Json standing_alone(Json node, const Json& root) {
  if (move_references(node)) move_references(node["$defs"]["arguments"] = root);
  return node;
}

Json ValueGrammar::of(const Json& node) {
  std::optional<Json> grammar = of(node, kEveryType);
  return grammar ? std::move(*grammar) : any_value(kEveryType);
}

std::optional<Json> ValueGrammar::of(const Json& node, JsonTypes wanted) {
  std::vector<Json> options;
  add(node, wanted, 0, options);
  if (options.empty()) return {};
  return tag::one_of(std::move(options));
}

JsonTypes ValueGrammar::types_in_json() const { return kNumberType | kArrayType | kObjectType; }

Json ValueGrammar::any_value(JsonTypes wanted) {
  return (wanted & kStringType).any() ? free_text_ : tag::json_fitting(free_schema());
}

// Templates print three constants as Python does, and models write them either way.
Json ValueGrammar::constant(const Json& value) {
  if (value.is_string()) return string_of(tag::text(value.get<std::string>()));
  std::vector<Json> spellings = {tag::text(value.dump())};
  if (value.is_null()) spellings.push_back(tag::text("None"));
  if (value.is_boolean()) spellings.push_back(tag::text(value == true ? "True" : "False"));
  if (value.is_structured()) spellings.push_back(tag::json_fitting({{"const", value}}));
  return tag::one_of(std::move(spellings));
}

void ValueGrammar::add(const Json& node, JsonTypes wanted, int depth, std::vector<Json>& options) {
  const JsonTypes declared = declared_types(schema_, node);
  const JsonTypes types = declared & wanted;
  if (types.none()) return;
  if (declared == kEveryType || depth > kDeepestUnion || !schema_.spend()) return options.push_back(any_value(wanted));
  const auto add_constant = [&](const Json& value) {
    if ((type_of(value) & types).any()) options.push_back(constant(value));
  };
  if (keyword_of(node, "nullable") == true) add_constant(nullptr);
  if (node.contains("const")) return add_constant(node["const"]);
  if (!items_of(node, "enum").empty()) return void(std::ranges::for_each(items_of(node, "enum"), add_constant));
  const std::vector<const Json*> parts = named_types(node).any() ? std::vector<const Json*>() : parts_of(node);
  if (parts.empty() || (declared & ~types_in_json()).none()) return add_types(node, types, options);
  for (const Json* part : parts) add(*part, wanted, depth + 1, options);
}

// Schemas of which each value fits at least one.
std::vector<const Json*> ValueGrammar::parts_of(const Json& node) {
  std::vector<const Json*> parts;
  for (const Json& option : items_of(node, node.contains("anyOf") ? "anyOf" : "oneOf")) parts.push_back(&option);
  if (!parts.empty()) return parts;
  if (const Json* target = schema_.target_of(node)) return {target};
  for (const Json& part : items_of(node, "allOf")) {
    if (declared_types(schema_, part) != kEveryType) return {&part};
  }
  return parts;
}

void ValueGrammar::add_types(const Json& node, JsonTypes types, std::vector<Json>& options) {
  if ((types & kStringType).any()) options.push_back(string_grammar(node));
  for (const Json& value : {Json(true), Json(false), Json()}) {
    if ((types & type_of(value)).any()) options.push_back(constant(value));
  }
  Json names = Json::array();
  if ((types & kNumberType).any()) names.push_back(allows_only_whole_numbers(node) ? "integer" : "number");
  for (const Json& empty : {Json::array(), Json::object()}) {
    if ((types & types_in_json() & type_of(empty)).any()) names.push_back(empty.type_name());
  }
  if (!names.empty()) options.push_back(tag::json_fitting(with_type(node, std::move(names))));
  add_containers(node, types, options);
}

Json ValueGrammar::with_type(Json node, Json type) const {
  node["type"] = std::move(type);
  node.erase("nullable");
  return standing_alone(std::move(node), schema_.root());
}

Json ValueGrammar::string_grammar(const Json& node) {
  const Json& grammar = keyword_of(node, "x-grammar");
  if (keyword_of(grammar, "syntax") == "lark")
    return string_of({{"type", "grammar"}, {"syntax", "lark"}, {"grammar", keyword_of(grammar, "definition")}});
  constexpr std::array kBinding{"x-grammar", "pattern", "minLength", "maxLength", "format", "$ref",
                                "allOf",     "anyOf",   "oneOf",     "not",       "if"};
  if (std::ranges::none_of(kBinding, [&](const char* keyword) { return node.contains(keyword); })) return any_string();
  Json own = with_type(node, "string");
  own["allOf"].push_back({{"not", {{"pattern", pattern_for(free_text_["excludes"])}}}});
  return string_of({{"type", "json_schema"}, {"json_schema", std::move(own)}, {"style", "x-bare-string"}});
}

}  // namespace outrider::reply
