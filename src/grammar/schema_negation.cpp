#include "grammar/schema_negation.h"

#include <algorithm>
#include <climits>
#include <nlohmann/json.hpp>

#include "grammar/schema_check.h"

namespace outrider::grammar {
namespace {

// A oneOf also fails where any two of its options hold.
constexpr std::size_t kMostPairedOptions = 16;

std::optional<std::string> unwritten_requirement(const JsonSchema& schema, const Parts& parts, const Parts& other) {
  if (has_unnamed_properties(schema, parts)) return {};
  std::set<std::string> names = required_by(other);
  for (const std::string& name : property_names(parts)) names.erase(name);
  return names.empty() ? std::nullopt : std::optional(*names.begin());
}

}  // namespace

// Lists the ways to break each keyword of one node.
class Negator::Ways {
 public:
  Ways(Negator& owner, const Parts& parts, std::string_view keyword)
      : owner_(owner), schema_(owner.schema_), parts_(parts), keyword_(keyword) {}

  void add_general(const Json& node) {
    if (const auto values = listed_values(node)) {
      list.push_back({owner_.excluding("enum", Json::array_t(values->begin(), values->end()))});
      if (node.contains("const") && node.contains("enum")) list.push_back({owner_.excluding("enum", node["enum"])});
    }
    const Types allowed = declared_types({&node});
    const Types others = kAllTypes & ~allowed & ((allowed & kIntegers) != 0 ? ~kNumbers : kAllTypes);
    if (others != 0) list.push_back({owner_.of_types(others)});
    if ((allowed & (kNumbers | kIntegers)) == kIntegers) add(kNumbers, owner_.excluding("multipleOf", 1));
    if (const Json* banned = member(node, "not")) list.push_back({banned});
    if (const Json* options = member(node, "anyOf")) add_none_of(*options);
    if (const Json* options = member(node, "oneOf")) add_none_of(*options);
    if (const Json* options = member(node, "oneOf")) add_two_of(*options);
    if (const Json* condition = member(node, "if")) {
      if (const Json* then = member(node, "then")) list.push_back({condition, negation(*then)});
      if (const Json* otherwise = member(node, "else")) list.push_back({negation(*condition), negation(*otherwise)});
    }
  }

  void add_number(const Json& node) {
    if (const auto [least, exclusive] = bound_of(node, false); least != nullptr)
      add(kNumbers, owner_.derived({{exclusive ? "maximum" : "exclusiveMaximum", *least}}));
    if (const auto [most, exclusive] = bound_of(node, true); most != nullptr)
      add(kNumbers, owner_.derived({{exclusive ? "minimum" : "exclusiveMinimum", *most}}));
    if (const Json* factor = member(node, "multipleOf")) add(kNumbers, owner_.excluding("multipleOf", *factor));
  }

  void add_string(const Json& node) {
    add_sizes(kStrings, node, "minLength", "maxLength");
    if (const Json* pattern = member(node, "pattern")) add(kStrings, owner_.excluding("pattern", *pattern));
    is_complete &= !node.contains("x-grammar");
  }

  void add_array(const Json& node) {
    add_sizes(kArrays, node, "minItems", "maxItems");
    const std::size_t tuple = tuple_size_of(node);
    for (std::size_t index = 0; index < tuple; ++index) {
      Json items = Json::array_t(index, Json(true));
      items.push_back(reference_to_negation(*schema_of_item(node, index)));
      add(kArrays, owner_.derived({{"minItems", index + 1}, {"prefixItems", std::move(items)}}));
    }
    if (const Json* rest = schema_of_item(node, tuple); rest != nullptr && !gathered(schema_, {rest}).empty()) {
      is_complete &= tuple == 0 || *rest == false;
      add(kArrays, owner_.derived(*rest == false ? Json{{"minItems", tuple + 1}}
                                                 : Json{{"contains", reference_to_negation(*rest)}}));
    }
    if (const Json* wanted = member(node, "contains")) {
      const auto [least, most] = sizes_of({&node}, "minContains", "maxContains");
      const Json item = schema_.reference_to(*wanted);
      if (least > 1) add(kArrays, owner_.derived({{"contains", item}, {"minContains", 0}, {"maxContains", least - 1}}));
      if (least == 1 || !node.contains("minContains"))
        add(kArrays, owner_.derived({{"items", reference_to_negation(*wanted)}}));
      if (most != INT_MAX) add(kArrays, owner_.derived({{"contains", item}, {"minContains", most + 1}}));
    }
    is_complete &= !node.contains("uniqueItems") || node["uniqueItems"] != true;
  }

  void add_object(const Json& node) {
    add_sizes(kObjects, node, "minProperties", "maxProperties");
    for (const std::string& name : required_by({&node})) add(kObjects, owner_.lacking(name));
    Parts both = parts_;
    both.push_back(&node);
    const Json* names = member(node, "propertyNames");
    for (const std::string& name : property_names(both)) {
      if (names != nullptr && find_violation(schema_, *names, name)) list.push_back({owner_.having(name)});
      for (const Json* property : schemas_of_property(schema_, node, name)) {
        if (gathered(schema_, {property}).empty()) continue;
        list.push_back({owner_.having(name),
                        owner_.derived({{"properties", Json::object({{name, reference_to_negation(*property)}})}})});
      }
    }
    for (const auto& [name, need] : dependencies_of(node)) {
      const Json* needed = need->is_array() ? owner_.derived({{"required", *need}}) : need;
      list.push_back({owner_.having(name), negation(*needed)});
    }
    const Json* other = schema_of_other_properties(node);
    const bool binds_unnamed = names != nullptr || node.contains("patternProperties") ||
                               (other != nullptr && !gathered(schema_, {other}).empty());
    is_complete &= !binds_unnamed || !has_unnamed_properties(schema_, parts_);
  }

  std::vector<Parts> list;
  bool is_complete = true;

 private:
  const Json* negation(const Json& node) { return owner_.negation_of(node, keyword_); }
  Json reference_to_negation(const Json& node) { return schema_.reference_to(*negation(node)); }
  void add(Types type, const Json* part) { list.push_back({owner_.of_types(type), part}); }

  void add_sizes(Types type, const Json& node, const char* least, const char* most) {
    const Sizes sizes = sizes_of({&node}, least, most);
    if (sizes.least > 0) add(type, owner_.derived({{most, sizes.least - 1}}));
    if (sizes.most != INT_MAX) add(type, owner_.derived({{least, sizes.most + 1}}));
  }

  void add_none_of(const Json& options) {
    Parts& way = list.emplace_back();
    for (const Json& option : options) way.push_back(negation(option));
  }

  void add_two_of(const Json& options) {
    is_complete &= options.size() <= kMostPairedOptions;
    for (std::size_t i = 0; i < options.size() && is_complete; ++i) {
      for (std::size_t j = 0; j < i; ++j) list.push_back({&options[j], &options[i]});
    }
  }

  Negator& owner_;
  JsonSchema& schema_;
  const Parts& parts_;
  std::string_view keyword_;
};

const Json* Negator::negation_of(const Json& node, std::string_view keyword) {
  const auto [entry, is_new] = negations_.try_emplace(&node);
  if (is_new) entry->second = &schema_.derive({{"not", schema_.reference_to(node)}});
  causes_.try_emplace(entry->second, keyword);
  return entry->second;
}

std::string Negator::cause_of(const Json& part) const {
  const auto found = causes_.find(&part);
  return found == causes_.end() ? "not" : found->second;
}

std::optional<Parts> Negator::rule_out(const Parts& parts, const Json& node) {
  const Types types = written_types(schema_, parts);
  Parts kept;
  if (types != declared_types(parts)) kept.push_back(of_types(types));
  if (is_plainly_empty(schema_, gathered(schema_, {&node}, parts), types)) return kept;
  const Parts other = gathered(schema_, {&node});
  const auto name =
      (types & declared_types(other)) == kObjects ? unwritten_requirement(schema_, parts, other) : std::nullopt;
  if (!name) return {};
  kept.push_back(lacking(*name));
  return kept;
}

std::optional<std::vector<Parts>> Negator::ways_to_break(const Parts& parts, const Json& node,
                                                         std::string_view keyword) {
  const Parts others = gathered(schema_, {&node});
  const Types types = written_types(schema_, parts) & declared_types(others);
  if (types == 0) return {{Parts()}};
  const std::optional<std::string> unwritten = unwritten_requirement(schema_, parts, others);
  Ways ways(*this, parts, keyword);
  if (unwritten) ways.list.push_back({of_types(kObjects), lacking(*unwritten)});
  for (const Json* other : others) {
    ways.add_general(*other);
    if ((types & kObjects) != 0 && !unwritten) ways.add_object(*other);
    if ((types & kArrays) != 0) ways.add_array(*other);
    if ((types & kStrings) != 0) ways.add_string(*other);
    if ((types & kIntegers) != 0) ways.add_number(*other);
  }
  if (!ways.is_complete) return {};
  return std::move(ways.list);
}

const Json* Negator::derived(Json node) {
  const auto [entry, is_new] = derived_.try_emplace(node.dump());
  if (is_new) entry->second = &schema_.derive(std::move(node));
  return entry->second;
}

const Json* Negator::of_types(Types types) {
  Json names = Json::array();
  for (std::size_t i = 0; i < std::size(kTypeNames); ++i) {
    if ((types >> i & 1) != 0) names.push_back(kTypeNames[i]);
  }
  return derived({{"type", std::move(names)}});
}

const Json* Negator::lacking(const std::string& name) {
  return derived({{"properties", Json::object({{name, false}})}});
}

const Json* Negator::having(const std::string& name) {
  return derived({{"type", "object"}, {"required", Json::array({name})}});
}

const Json* Negator::excluding(const char* keyword, Json value) {
  return derived({{"not", Json::object({{keyword, std::move(value)}})}, {kExclusion, true}});
}

}  // namespace outrider::grammar
