#include "text/reply/misfits.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "base/parse_json.h"
#include "text/reply/declared_types.h"

namespace outrider::reply {
namespace {

int unless(bool holds) { return holds ? 0 : 1; }

bool is_whole(double number) { return std::abs(number - std::round(number)) <= std::abs(number) * 0x1p-51; }

bool fits_type(const Json& node, const Json& value) {
  const JsonTypes types = named_types(node);
  if (types.none()) return true;
  if ((types & type_of(value)).none()) return false;
  return !value.is_number() || is_whole(value.get<double>()) || !allows_only_whole_numbers(node);
}

int count_bounds(const Json& node, const Json& amount, const char* least, const char* most) {
  const Json& low = keyword_of(node, least);
  const Json& high = keyword_of(node, most);
  return unless(!low.is_number() || low <= amount) + unless(!high.is_number() || amount <= high);
}

int count_in_number(const Json& node, const Json& number) {
  const auto is_excluded = [&](const char* exclusive, const char* inclusive) {
    const Json& bound = keyword_of(node, exclusive);
    return number == (bound == true ? keyword_of(node, inclusive) : bound);  // A flag in draft 4.
  };
  const Json& factor = keyword_of(node, "multipleOf");
  return count_bounds(node, number, "minimum", "maximum") +
         count_bounds(node, number, "exclusiveMinimum", "exclusiveMaximum") +
         unless(!is_excluded("exclusiveMinimum", "minimum") && !is_excluded("exclusiveMaximum", "maximum")) +
         unless(!factor.is_number() || factor <= 0 || is_whole(number.get<double>() / factor.get<double>()));
}

class MisfitCounter {
 public:
  explicit MisfitCounter(ToolSchema& schema) : schema_(schema) {}

  int count(const Json& node, const Json& value) {
    if (!schema_.spend(1 + node.size())) return 0;
    if (!node.is_object()) return unless(node != false);
    if (value.is_null() && keyword_of(node, "nullable") == true) return 0;
    // No value fits a schema merely because that refers to itself.
    if (open_.size() > kMaxJsonDepth || !open_.emplace(&node, &value).second) return 1;
    const int misfits = count_in_value(node, value) + count_in_combinations(node, value);
    open_.erase({&node, &value});
    return misfits;
  }

 private:
  // Unlike operator==, it disregards the order of an object's keys.
  bool same(const Json& a, const Json& b) {
    if (!a.is_structured() || a.type() != b.type() || a.size() != b.size()) return a == b;
    if (!schema_.spend(a.size())) return true;
    if (a.is_array()) return std::ranges::equal(a, b, [&](const Json& x, const Json& y) { return same(x, y); });
    return std::ranges::all_of(a.get_ref<const Json::object_t&>(), [&](const auto& entry) {
      return b.contains(entry.first) && same(entry.second, b[entry.first]);
    });
  }

  int count_in_value(const Json& node, const Json& value) {
    const std::vector<Json>& values = items_of(node, "enum");
    if (!schema_.spend(values.size() / 8 + keyword_of(node, "type").size())) return 0;
    const auto is_value = [&](const Json& other) { return same(value, other); };
    const int misfits = unless(fits_type(node, value)) + unless(!node.contains("const") || is_value(node["const"])) +
                        unless(values.empty() || std::ranges::any_of(values, is_value));
    if (value.is_number()) return misfits + count_in_number(node, value);
    if (value.is_string()) return misfits + count_in_string(node, value.get_ref<const std::string&>());
    if (value.is_array()) return misfits + count_in_array(node, value);
    return misfits + (value.is_object() ? count_in_object(node, value) : 0);
  }

  int count_in_string(const Json& node, const std::string& text) {
    const Json& pattern = keyword_of(node, "pattern");
    const int misfits =
        unless(!pattern.is_string() || schema_.matches(pattern.get_ref<const std::string&>(), text).value_or(true));
    if (!(node.contains("minLength") || node.contains("maxLength")) || !schema_.spend(text.size() / 64)) return misfits;
    const auto characters = std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xC0) != 0x80; });
    return misfits + count_bounds(node, characters, "minLength", "maxLength");
  }

  int count_in_array(const Json& node, const Json& items) {
    const bool is_old_tuple = keyword_of(node, "items").is_array();
    const std::vector<Json>& tuple = items_of(node, is_old_tuple ? "items" : "prefixItems");
    const Json& rest = keyword_of(node, is_old_tuple ? "additionalItems" : "items");
    int misfits = count_bounds(node, items.size(), "minItems", "maxItems");
    for (std::size_t i = 0; i < items.size() && schema_.spend(); ++i) {
      misfits += count(i < tuple.size() ? tuple[i] : rest, items[i]);
    }
    return misfits;
  }

  int count_in_object(const Json& node, const Json& object) {
    int misfits = count_bounds(node, object.size(), "minProperties", "maxProperties") +
                  count_absent(keyword_of(node, "required"), object);
    for (const auto& [name, value] : object.get_ref<const Json::object_t&>()) {
      if (!schema_.spend()) break;
      for (const Json* property : schema_.schemas_of_property(node, name)) misfits += count(*property, value);
      for (const char* keyword : {"dependencies", "dependentRequired", "dependentSchemas"}) {
        const Json& needs = keyword_of(node, keyword);
        if (needs.empty() || !schema_.spend(needs.size())) continue;
        misfits += count_absent(keyword_of(needs, name), object) + count(keyword_of(needs, name), object);
      }
    }
    return misfits;
  }

  int count_absent(const Json& names, const Json& object) {
    if (!names.is_array() || !schema_.spend(names.size() * (1 + object.size() / 16))) return 0;
    return static_cast<int>(std::ranges::count_if(
        names, [&](const Json& name) { return name.is_string() && !object.contains(name.get<std::string>()); }));
  }

  int count_in_combinations(const Json& node, const Json& value) {
    const Json* target = schema_.target_of(node);
    int misfits = target == nullptr ? 0 : count(*target, value);
    for (const int part : count_each(items_of(node, "allOf"), value)) misfits += part;
    for (const std::string_view keyword : {"anyOf", "oneOf"}) {
      const std::vector<int> options = count_each(items_of(node, keyword), value);
      if (!options.empty()) misfits += std::ranges::min(options);
      misfits += unless(keyword == "anyOf" || std::ranges::count(options, 0) <= 1);
    }
    if (node.contains("not")) misfits += unless(count(node["not"], value) > 0);
    if (node.contains("if")) misfits += count(keyword_of(node, count(node["if"], value) == 0 ? "then" : "else"), value);
    return misfits;
  }

  std::vector<int> count_each(const std::vector<Json>& nodes, const Json& value) {
    std::vector<int> counts;
    for (std::size_t i = 0; i < nodes.size() && schema_.spend(); ++i) counts.push_back(count(nodes[i], value));
    return counts;
  }

  ToolSchema& schema_;
  std::set<std::pair<const Json*, const Json*>> open_;
};

}  // namespace

int count_misfits(ToolSchema& schema, const Json& arguments) {
  return MisfitCounter(schema).count(schema.root(), arguments);
}

}  // namespace outrider::reply
