#include "grammar/json_rules.h"

#include <algorithm>
#include <map>
#include <set>

#include "grammar/schema_narrowing.h"

namespace outrider::grammar {
namespace {

class JsonRules {
 public:
  JsonRules(const NarrowedSchema& schema, std::optional<int> most_whitespace) : schema_(schema) {
    if (!most_whitespace) return;
    whitespace_ = network_.add_rule(0, *most_whitespace);
    const int loop = network_.add_empty(network_.start(*whitespace_));
    network_.add_character(loop, CharSet::of(U" \t\n\r"), loop, true);
    network_.add_empty(loop, network_.end(*whitespace_));
  }

  Network run() {
    network_.root = definition(0);
    while (!waiting_.empty()) {
      const int number = waiting_.back();
      waiting_.pop_back();
      const int rule = definitions_[number];
      add_value(network_.start(rule), schema_.definitions[number], network_.end(rule));
    }
    return std::move(network_);
  }

 private:
  int definition(int number) {
    const auto [entry, is_new] = definitions_.try_emplace(number);
    if (is_new) entry->second = network_.add_rule();
    if (is_new) waiting_.push_back(number);
    return entry->second;
  }

  // `node` is a reference, or `false`, for which nothing leads to `to`.
  void add_reference(int from, const Json& node, int to, bool counts = false) {
    if (node.is_boolean()) return;
    network_.add_call(from, definition(definition_number(node)), to, counts);
  }

  void add_value(int from, const Json& node, int to) {
    if (node.is_boolean() || node.contains("$ref")) return add_reference(from, node, to);
    if (const Json* options = member(node, "anyOf")) {
      for (const Json& option : *options) add_value(from, option, to);
    } else if (const Json* values = member(node, "enum")) {
      std::vector<std::string> texts;
      for (const Json& value : *values) texts.push_back(value.dump());
      network_.add_call(from, network_.rule_of(std::move(texts)), to);
    } else if (node["type"] == "string") {
      network_.add_text(network_.add_call(network_.add_text(from, "\""), text_of(node)), "\"", to);
    } else {
      const Json& type = node["type"];
      network_.add_call(from, type == "object" ? object(node) : type == "array" ? array(node) : text_of(node), to);
    }
  }

  int text_of(const Json& node) {
    const auto [entry, is_new] = texts_.try_emplace(node.value("x-text", -1));
    if (!is_new) return entry->second;
    const Spelling spelling = node["type"] == "string" ? Spelling::kInJsonString : Spelling::kPlain;
    if (entry->first >= 0) return entry->second = network_.rule_of(schema_.texts[entry->first], spelling);
    return entry->second = network_.rule_of(network_of(parse_regex("(?s).*", Dialect::kEcmaScript)), spelling);
  }

  int add_space(int from) { return whitespace_ ? network_.add_call(from, *whitespace_) : network_.add_empty(from); }

  // What follows a comma or a colon.
  int add_gap(int from) { return whitespace_ ? add_space(from) : network_.add_text(from, " "); }

  int add_bracket(int rule, std::string_view bracket, bool is_distinct) {
    const int inside = network_.add_text(network_.start(rule), bracket);
    network_.states[inside].opens_distinct = is_distinct;
    return add_space(inside);
  }

  // Returns the state after an entry, from which a comma leads to `next`, and `bracket`, if any, to the end.
  int add_separator(int rule, int next, std::string_view bracket) {
    const int after = network_.add_state(next);
    const int spaced = add_space(after);
    network_.add_empty(add_gap(network_.add_text(spaced, ",")), next);
    if (!bracket.empty()) network_.add_text(spaced, bracket, network_.end(rule));
    return after;
  }

  // `key` is a name, or the schema of keys.
  int property(const Json& key, const Json& value) {
    const int rule = network_.add_rule();
    const int named = network_.add_state(network_.start(rule));
    key.is_string() ? void(network_.add_text(network_.start(rule), key.dump(), named))
                    : add_reference(network_.start(rule), key, named);
    add_reference(add_gap(network_.add_text(add_space(named), ":")), value, network_.end(rule));
    return rule;
  }

  // It is built from the last property backwards. `next` is where any of the later ones may begin.
  int object(const Json& node) {
    const int least = node.value("minProperties", 0);
    const int rule = network_.add_rule(least, node.value("maxProperties", kUnbounded));
    const Json unnamed = node.value("x-keys", node.contains("x-key") ? Json::array({node}) : Json::array());
    int next = network_.add_state(network_.start(rule));
    int after = add_separator(rule, next, "}");
    for (const Json& kind : unnamed)
      network_.add_call(next, property(kind["x-key"], kind["additionalProperties"]), after, true);
    const auto required = node.value("required", std::set<std::string>());
    const Json properties = node.value("properties", Json::object());
    bool may_end = true;
    for (auto entry = properties.rbegin(); entry != properties.rend(); ++entry) {
      const int here = network_.add_state(next);
      network_.add_call(here, property(entry.key(), entry.value()), after, true);
      if (!required.contains(entry.key())) network_.add_empty(here, next);
      may_end &= !required.contains(entry.key());
      after = add_separator(rule, next = here, may_end ? "}" : "");
    }
    // A key that came twice would count once.
    const int opened = add_bracket(rule, "{", least > 1 && !unnamed.empty());
    network_.add_empty(opened, next);
    if (may_end && least == 0) network_.add_text(opened, "}", network_.end(rule));
    return rule;
  }

  // It has a state for each place in the tuple, and each number of matches of `contains` so far.
  int array(const Json& node) {
    const int least = node.value("minItems", 0);
    const int rule = network_.add_rule(least, node.value("maxItems", kUnbounded));
    Json items = node.value("prefixItems", Json::array());
    items.push_back(node["items"]);
    const Json contains = node.value(
        "x-contains", Json{{"least", 0}, {"most", kUnbounded}, {"matches", Json::array()}, {"others", items}});
    const auto needed = contains["least"].get<int>();
    const bool is_limited = contains["most"] != kUnbounded;
    const int top = is_limited ? contains["most"].get<int>() : needed;
    std::vector<std::vector<int>> before(items.size());
    std::vector<std::vector<int>> after(items.size());
    for (std::size_t place = 0; place < items.size(); ++place) {
      for (int found = 0; found <= top; ++found) {
        before[place].push_back(network_.add_state(network_.start(rule)));
        after[place].push_back(add_separator(rule, before[place].back(), found >= needed ? "]" : ""));
      }
    }
    for (std::size_t place = 0; place < contains["others"].size(); ++place) {
      const std::vector<int>& next = after[std::min(place + 1, items.size() - 1)];
      for (int found = 0; found <= top; ++found) {
        add_reference(before[place][found], contains["others"][place], next[found], true);
        if (found < top) add_reference(before[place][found], contains["matches"][place], next[found + 1], true);
      }
    }
    const int opened = add_bracket(rule, "[", node.contains("uniqueItems"));
    network_.add_empty(opened, before[0][0]);
    if (least == 0 && needed == 0) network_.add_text(opened, "]", network_.end(rule));
    return rule;
  }

  const NarrowedSchema& schema_;
  Network network_;
  std::optional<int> whitespace_;
  std::map<int, int> definitions_;
  std::vector<int> waiting_;
  std::map<int, int> texts_;
};

}  // namespace

Network network_of_json(const NarrowedSchema& schema, std::optional<int> most_whitespace) {
  return JsonRules(schema, most_whitespace).run();
}

}  // namespace outrider::grammar
