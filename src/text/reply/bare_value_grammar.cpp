#include "text/reply/bare_value_grammar.h"

#include <fmt/core.h>

#include <algorithm>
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

// Whether XGrammar's regex, which must match all of a text, means what the pattern does.
bool is_plain_and_anchored(std::string_view pattern) {
  if (!pattern.starts_with('^')) return false;
  int depth = 0;
  bool is_in_class = false;
  for (std::size_t i = 1; i < pattern.size(); ++i) {
    const char c = pattern[i];
    if (c == '\\') {
      if (++i == pattern.size() || std::string_view("bBpPkAZz123456789").find(pattern[i]) != std::string::npos) break;
    } else if (is_in_class || c == '[') {
      is_in_class = c != ']';
    } else if (c == '$' || c == '^' || (c == '|' && depth == 0)) {
      return c == '$' && i + 1 == pattern.size();
    } else if (pattern.substr(i).starts_with("(?") && !pattern.substr(i).starts_with("(?:")) {
      break;
    } else {
      depth += static_cast<int>(c == '(') - static_cast<int>(c == ')');
    }
  }
  return false;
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
    if (names.empty()) return;
    Json own = node;
    own["type"] = std::move(names);
    if (move_references(own)) move_references(own["$defs"]["arguments"] = schema_.root());
    options_.push_back(tag::json_fitting(std::move(own)));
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
    if (const Json& definition = keyword_of(grammar, "definition"); definition.is_string()) {
      if (keyword_of(grammar, "syntax") == "regex") return tag::regex(definition.get<std::string>());
      return {{"type", "grammar"}, {"syntax", "lark"}, {"grammar", definition}};
    }
    const Json& pattern = keyword_of(node, "pattern");
    if (pattern.is_string() && is_plain_and_anchored(pattern.get<std::string>())) {
      return tag::regex(pattern.get<std::string>());
    }
    const auto length = [&](const char* keyword, int otherwise) {
      const Json& bound = keyword_of(node, keyword);
      return bound.is_number() && bound >= 0 && bound <= INT32_MAX ? bound.get<int>() : otherwise;
    };
    const int least = length("minLength", 0);
    Json rest = free_text_;
    if (const int most = length("maxLength", -1); most >= least) rest["max_chars"] = most - least;
    return least == 0 ? rest : tag::sequence({tag::regex(fmt::format(R"([\s\S]{{{}}})", least)), rest});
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
