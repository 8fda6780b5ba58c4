#include "text/reply/bare_value_grammar.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "text/reply/call_grammar.h"
#include "text/reply/declared_types.h"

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

class ValueGrammar {
 public:
  ValueGrammar(ToolSchema& schema, const Json& free_text) : schema_(schema), free_text_(free_text) {}

  Json of(const Json& node) {
    add(node, 0);
    return options_.empty() ? free_text_ : tag::one_of(std::move(options_));
  }

 private:
  void add(const Json& node, int depth) {
    const JsonTypes types = declared_types(schema_, node);
    if (types.none()) return;
    if (types == kEveryType || depth > kDeepestUnion || !schema_.spend()) return options_.push_back(free_text_);
    if (keyword_of(node, "nullable") == true) add_constant(nullptr);
    if (node.contains("const")) return add_constant(node["const"]);
    if (!items_of(node, "enum").empty()) {
      for (const Json& value : items_of(node, "enum")) {
        if ((type_of(value) & types).any()) add_constant(value);
      }
      return;
    }
    const std::vector<const Json*> parts = named_types(node).any() ? std::vector<const Json*>() : parts_of(node);
    const bool is_structured = (types & ~(type_of(Json::object()) | type_of(Json::array()) | type_of(0))).none();
    if (parts.empty() || is_structured) return add_types(node, types);
    for (const Json* part : parts) add(*part, depth + 1);
  }

  // Schemas of which each value fits at least one.
  std::vector<const Json*> parts_of(const Json& node) {
    std::vector<const Json*> parts;
    for (const Json& option : items_of(node, node.contains("anyOf") ? "anyOf" : "oneOf")) parts.push_back(&option);
    if (!parts.empty()) return parts;
    if (const Json* target = schema_.target_of(node)) return {target};
    for (const Json& part : items_of(node, "allOf")) {
      if (declared_types(schema_, part) != kEveryType) return {&part};
    }
    return parts;
  }

  void add_types(const Json& node, JsonTypes types) {
    if ((types & kStringType).any()) options_.push_back(string_grammar(node));
    for (const Json& constant : {Json(true), Json(false), Json()}) {
      if ((types & type_of(constant)).any()) add_constant(constant);
    }
    Json names = Json::array();
    const Json& named = keyword_of(node, "type");
    const auto has = [&](const char* name) { return std::find(named.begin(), named.end(), name) != named.end(); };
    if ((types & type_of(0)).any()) names.push_back(has("integer") && !has("number") ? "integer" : "number");
    for (const Json& empty : {Json::array(), Json::object()}) {
      if ((types & type_of(empty)).any()) names.push_back(empty.type_name());
    }
    if (!names.empty()) options_.push_back(tag::json_fitting(standing_alone(node, std::move(names))));
  }

  Json standing_alone(Json node, Json type) const {
    node["type"] = std::move(type);
    node.erase("nullable");
    if (move_references(node)) move_references(node["$defs"]["arguments"] = schema_.root());
    return node;
  }

  // Templates print three constants as Python does, and models write them either way.
  void add_constant(const Json& value) {
    options_.push_back(tag::text(value.is_string() ? value.get<std::string>() : value.dump()));
    if (value.is_null()) options_.push_back(tag::text("None"));
    if (value.is_boolean()) options_.push_back(tag::text(value == true ? "True" : "False"));
    if (value.is_structured()) options_.push_back(tag::json_fitting({{"const", value}}));
  }

  Json string_grammar(const Json& node) const {
    const Json& grammar = keyword_of(node, "x-grammar");
    if (keyword_of(grammar, "syntax") == "lark")
      return {{"type", "grammar"}, {"syntax", "lark"}, {"grammar", keyword_of(grammar, "definition")}};
    constexpr std::array kBinding{"x-grammar", "pattern", "minLength", "maxLength", "format", "$ref",
                                  "allOf",     "anyOf",   "oneOf",     "not",       "if"};
    if (std::ranges::none_of(kBinding, [&](const char* keyword) { return node.contains(keyword); })) return free_text_;
    Json own = standing_alone(node, "string");
    own["allOf"].push_back({{"not", {{"pattern", pattern_for(free_text_["excludes"])}}}});
    return {{"type", "json_schema"}, {"json_schema", std::move(own)}, {"style", "x-bare-string"}};
  }

  ToolSchema& schema_;
  const Json& free_text_;
  std::vector<Json> options_;
};

}  // namespace

Json bare_value_grammar(ToolSchema& schema, const Json& node, const Json& free_text) {
  return ValueGrammar(schema, free_text).of(node);
}

}  // namespace outrider::reply
