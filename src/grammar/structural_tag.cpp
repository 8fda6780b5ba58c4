#include "grammar/structural_tag.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "grammar/budget.h"
#include "grammar/grammar_text.h"
#include "grammar/json_rules.h"
#include "grammar/schema_narrowing.h"
#include "grammar/xgrammar/import.h"
#include "grammar/xgrammar/parser_process.h"

namespace outrider::grammar {
namespace {

// vLLM's first form of a tag lists `structures` and `triggers`.
Json format_of(const Json& tag) {
  const Json* structures = member(tag, "structures");
  if (structures == nullptr) return tag.at("format");
  Json tags = Json::array();
  for (const Json& structure : *structures) {
    tags.push_back({{"type", "tag"},
                    {"begin", structure.at("begin")},
                    {"content", {{"type", "json_schema"}, {"json_schema", structure.value("schema", Json::object())}}},
                    {"end", structure.at("end")}});
  }
  return {{"type", "triggered_tags"}, {"triggers", tag.at("triggers")}, {"tags", tags}};
}

// Takes out of a format what we build ourselves, and leaves placeholders.
class Extractor {
 public:
  Extractor(const std::shared_ptr<const TokenIndex>& tokens, bool is_checked)
      : tokens_(tokens), is_checked_(is_checked) {}

  void visit(Json& format) {
    if (const Json* schema = member(format, "json_schema")) return extract_schema(JsonSchema(*schema), format);
    if (const Json* grammar = member(format, "grammar")) {
      const auto source = grammar->get<std::string>();
      const std::string syntax = format.value("syntax", "ebnf");
      if (syntax != "ebnf" && syntax != "lark") fail("a grammar's syntax must be \"ebnf\" or \"lark\"");
      return replace(format, syntax == "lark" ? network_of_lark(source, tokens_) : network_of_ebnf(source));
    }
    if (const Json* pattern = member(format, "pattern"); pattern != nullptr && format.value("type", "") == "regex")
      return replace(format, network_matching(parse_regex("(?s)" + pattern->get<std::string>(), Dialect::kEcmaScript)));
    if (!format.is_structured()) return;
    for (Json& child : format) visit(child);
  }

  std::vector<Network> insertions;

 private:
  std::string insert(Network network) {
    insertions.push_back(std::move(network));
    return placeholder(insertions.size() - 1);
  }

  void replace(Json& format, Network network) {
    format = {{"type", "const_string"}, {"value", insert(std::move(network))}};
  }

  void extract_schema(const JsonSchema& schema, Json& format) {
    std::set<std::string> loose;
    const NarrowedSchema narrowed = narrow_schema(schema, loose);
    if (!loose.empty() && !is_checked_)
      fail("the keyword \"{}\" cannot be enforced inside a structural tag", *loose.begin());
    if (format.value("style", "") == "x-bare-string")
      return void(format = bare_strings(narrowed.definitions[0], narrowed));
    if (member(format, "max_whitespace_cnt") == nullptr || format["max_whitespace_cnt"].is_null())
      format["max_whitespace_cnt"] = kMostWhitespace;
    if (format.value("type", "json_schema") == "json_schema" && format.value("style", "json") == "json" &&
        !format.value("any_order", false) && format.value("excludes", Json::array()).empty())
      return replace(format, network_of_json(narrowed, std::max(format["max_whitespace_cnt"].get<int>(), 0)));
    // XGrammar lays out the other styles.
    if (!narrowed.beyond_xgrammar.empty()) {
      fail("the keyword \"{}\" cannot be enforced with a tag's style, any_order or excludes",
           *narrowed.beyond_xgrammar.begin());
    }
    Json definitions = Json::object();
    for (Json definition : narrowed.definitions) {
      name_strings(definition, narrowed);
      definitions[std::to_string(definitions.size())] = std::move(definition);
    }
    format["json_schema"] = definitions["0"];
    format["json_schema"]["$defs"] = std::move(definitions);
  }

  Json bare_strings(const Json& node, const NarrowedSchema& narrowed) {
    Budget::check();
    if (node.contains("$ref")) return bare_strings(narrowed.definitions[definition_number(node)], narrowed);
    Json options = Json::array();
    const auto add = [&](const Json& value) { options.push_back({{"type", "const_string"}, {"value", value}}); };
    if (node.value("type", "") == "string" && node.contains("x-text"))
      add(insert(narrowed.texts[node["x-text"].get<int>()]));
    for (const Json& value : node.value("enum", Json::array())) add(value);
    for (const Json& option : node.value("anyOf", Json::array())) options.push_back(bare_strings(option, narrowed));
    if (options.empty()) fail("the style x-bare-string needs a schema that restricts a string");
    return {{"type", "or"}, {"elements", std::move(options)}};
  }

  void name_strings(Json& node, const NarrowedSchema& narrowed) {
    if (node.contains("anyOf")) {
      for (Json& option : node["anyOf"]) name_strings(option, narrowed);
    } else if (node.contains("x-text") && node["type"] == "string") {
      node["pattern"] = insert(narrowed.texts[node["x-text"].get<int>()]);
    }
  }

  const std::shared_ptr<const TokenIndex>& tokens_;
  bool is_checked_;
};

}  // namespace

Network network_of_tag(const Json& tag, const std::shared_ptr<const TokenIndex>& tokens) {
  Json whole = {{"type", "structural_tag"}, {"format", format_of(tag)}};
  Extractor extractor(tokens, tag.value("x-checked", false));
  extractor.visit(whole["format"]);
  return import_rules(parse_with_xgrammar(Syntax::kStructuralTag, whole.dump(), tokens), extractor.insertions);
}

}  // namespace outrider::grammar
