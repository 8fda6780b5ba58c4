#include "grammar/schema_narrowing.h"

#include <algorithm>
#include <map>
#include <optional>

#include "base/error.h"
#include "grammar/budget.h"
#include "grammar/scalar_rules.h"
#include "grammar/schema_check.h"
#include "grammar/schema_negation.h"

namespace outrider::grammar {
namespace {

constexpr double kSecondsToNarrow = 30;
constexpr int kMostNodes = 20'000;
constexpr int kDeepest = 256;
// Each option of a oneOf is compared with every other, and keys are sorted by the patterns that they match.
constexpr std::size_t kMostOptionPairs = 100'000;
constexpr std::size_t kMostKeyPatterns = 12;
// The places in a list, times the matches of `contains` that are told apart.
constexpr std::size_t kMostCountedPlaces = 5000;

// Empty if no value fits.
using Narrowed = std::optional<Json>;

class TooManyParts : public Error {
 public:
  using Error::Error;
};

Narrowed any_of(std::vector<Narrowed> branches) {
  std::erase(branches, std::nullopt);
  if (branches.size() <= 1) return branches.empty() ? std::nullopt : std::move(branches.front());
  Json choice = {{"anyOf", Json::array()}};
  for (Narrowed& branch : branches) choice["anyOf"].push_back(std::move(*branch));
  return choice;
}

Parts joined(Parts parts, const Parts& more) {
  parts.insert(parts.end(), more.begin(), more.end());
  return parts;
}

// Returns false if the two limits contradict each other.
bool write_sizes(Sizes sizes, const char* least, const char* most, Json& out) {
  if (sizes.least > 0) out[least] = sizes.least;
  if (sizes.most != kUnbounded) out[most] = sizes.most;
  return sizes.least <= sizes.most;
}

class Narrower {
 public:
  // Conditions and negations multiply the cases. Unless `splits_cases`, they are left loose.
  Narrower(const JsonSchema& schema, bool splits_cases) : schema_(schema), splits_cases_(splits_cases) {}

  NarrowedSchema run(std::set<std::string>& loose) {
    if (!narrow({&schema_.root()})) fail("no value can satisfy the schema");
    loose.merge(loose_);
    return std::move(result_);
  }

 private:
  // The combinations that have been split on the way to a case.
  using Decided = std::set<const Json*>;

  // Each list of parts becomes a definition, which keeps recursive schemas finite.
  Narrowed narrow(const Parts& nodes) {
    const Parts parts = gathered(schema_, nodes);
    const auto [entry, is_new] = defined_.try_emplace(parts, result_.definitions.size());
    const std::size_t number = entry->second;
    if (is_new) {
      result_.definitions.emplace_back();
      Json body = choose(parts, {}).value_or(false);
      result_.definitions[number] = std::move(body);
    }
    if (result_.definitions[number].is_boolean()) return {};
    return Json{{"$ref", fmt::format("#/$defs/{}", number)}};
  }

  void count_node() {
    Budget::check();
    if (++nodes_ > kMostNodes)
      throw TooManyParts(
          fmt::format("the schema has more than {} parts once its combinations are spelled out", kMostNodes));
  }

  Narrowed choose(const Parts& parts, const Decided& decided) {
    count_node();
    if (++depth_ > kDeepest) throw TooManyParts(fmt::format("the schema nests deeper than {} levels", kDeepest));
    Narrowed result = choose_unguarded(parts, decided);
    --depth_;
    return result;
  }

  Narrowed choose_unguarded(Parts parts, Decided decided) {
    if (declared_types(parts) == 0) return {};
    for (const Json* part : parts) {
      if (const auto values = listed_values(*part)) return listed(parts, *values);
    }
    for (const char* keyword : {"anyOf", "oneOf"}) {
      for (const Json* list : values_of(parts, keyword)) {
        if (decided.insert(list).second) return branch(parts, decided, *list, keyword == std::string_view("oneOf"));
      }
    }
    auto cases = next_condition(parts, decided);
    if (!cases) cases = next_negation(parts, decided);
    if (!cases) return typed(parts);
    std::vector<Narrowed> branches;
    for (const Parts& one : *cases) {
      const Parts all = gathered(schema_, one, parts);
      if (!is_plainly_empty(schema_, all, written_types(schema_, all))) branches.push_back(choose(all, decided));
    }
    return any_of(std::move(branches));
  }

  Narrowed listed(const Parts& parts, std::span<const Json> values) const {
    Json kept = Json::array();
    for (const Json& value : values) {
      const auto breaks = [&](const Json* part) { return find_violation(schema_, *part, value).has_value(); };
      if (std::ranges::none_of(parts, breaks)) kept.push_back(value);
    }
    if (kept.empty()) return {};
    return Json{{"enum", std::move(kept)}};
  }

  Narrowed branch(const Parts& parts, const Decided& decided, const Json& list, bool is_exclusive) {
    const Parts& options = schema_.listing_of(list).other_options;
    std::vector<Json> constants;
    for (const Json& option : list) {
      if (const auto values = listed_values(option)) constants.insert(constants.end(), values->begin(), values->end());
    }
    std::vector<Narrowed> branches{listed(parts, constants)};
    const auto says_more = [&](const auto& entry) { return is_constraint(entry.first) && &entry.second != &list; };
    const bool stands_alone =
        parts.size() == 1 && std::ranges::none_of(parts[0]->get_ref<const Json::object_t&>(), says_more);
    if (is_exclusive && (option_pairs_ += options.size() * list.size()) > kMostOptionPairs) {
      loose_.insert("oneOf");
      is_exclusive = false;
    }
    for (const Json* option : options) {
      Parts all = gathered(schema_, {option}, stands_alone ? Parts() : parts);
      if (is_exclusive) all = gathered(schema_, excluding_others(all, *option, list), all);
      branches.push_back(stands_alone ? narrow(all) : choose(all, decided));
    }
    return any_of(std::move(branches));
  }

  Parts excluding_others(const Parts& parts, const Json& option, const Json& list) {
    Parts added;
    for (const Json& other : list) {
      if (&other == &option) continue;
      const std::optional<Parts> kept = negator_.rule_out(parts, other);
      added = joined(std::move(added), kept ? *kept : Parts{negator_.negation_of(other, "oneOf")});
    }
    return added;
  }

  // The cases of an `if` or a dependency that has not been split yet.
  std::optional<std::vector<Parts>> next_condition(const Parts& parts, Decided& decided) {
    for (const char* keyword : {"if", "dependencies", "dependentRequired", "dependentSchemas"}) {
      if (!splits_cases_ && !values_of(parts, keyword).empty()) loose_.insert(keyword);
    }
    if (!splits_cases_) return {};
    for (const Json* part : parts) {
      const Json* condition = member(*part, "if");
      if (condition != nullptr && (part->contains("then") || part->contains("else")) &&
          decided.insert(condition).second) {
        return {{joined({condition}, values_of({part}, "then")),
                 joined({negator_.negation_of(*condition, "if")}, values_of({part}, "else"))}};
      }
      for (const auto& [name, need] : dependencies_of(*part)) {
        if (!decided.insert(need).second) continue;
        std::vector<Parts> cases{{negator_.lacking(name)}};
        if (std::ranges::count(property_names(parts), name) > 0 || has_unnamed_properties(schema_, parts))
          cases.push_back({negator_.having(name), need->is_array() ? negator_.derived({{"required", *need}}) : need});
        return cases;
      }
    }
    return {};
  }

  // Likewise for a `not`. Those that need no cases are settled on the way.
  std::optional<std::vector<Parts>> next_negation(Parts& parts, Decided& decided) {
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const Json* banned = member(*parts[i], "not");
      if (banned == nullptr || is_exclusion(schema_, *parts[i]) || !decided.insert(banned).second) continue;
      if (const std::optional<Parts> kept = negator_.rule_out(parts, *banned)) {
        parts = gathered(schema_, *kept, parts);
        continue;
      }
      const std::string cause = negator_.cause_of(*parts[i]);
      if (auto ways = splits_cases_ ? negator_.ways_to_break(parts, *banned, cause) : std::nullopt) return ways;
      loose_.insert(cause);
    }
    return {};
  }

  Narrowed typed(const Parts& parts) {
    Types types = written_types(schema_, parts);
    if ((types & kNumbers) != 0) types &= ~kIntegers;
    std::vector<Narrowed> branches;
    for (std::size_t i = 0; i < std::size(kTypeNames); ++i) {
      const Types type = types & 1U << i;
      if (type == 0) continue;
      if (type > kIntegers) {
        branches.push_back(
            listed(parts, kTypeNames[i] == "null" ? Json::array_t{nullptr} : Json::array_t{true, false}));
        continue;
      }
      Json out = {{"type", kTypeNames[i]}};
      const bool is_possible = type == kObjects   ? add_object(parts, out)
                               : type == kArrays  ? add_array(parts, out)
                               : type == kStrings ? add_string(parts, out)
                                                  : add_number(parts, type == kIntegers, out);
      if (!is_possible) continue;
      for (const Json* list : excluded_by(schema_, parts, "enum")) {
        const auto is_alike = [&](const Json& value) { return value.type_name() == kTypeNames[i]; };
        if (type <= kArrays && std::ranges::any_of(*list, is_alike)) loose_.insert("not");
      }
      branches.emplace_back(std::move(out));
    }
    return any_of(std::move(branches));
  }

  bool add_object(const Parts& parts, Json& out) {
    const std::set<std::string> required = required_by(parts);
    const std::vector<std::string> names = property_names(parts);
    const Parts key = values_of(parts, "propertyNames");
    Json::object_t properties;
    for (const std::string& name : names) {
      count_node();
      const auto forbids = [&](const Json* node) { return find_violation(schema_, *node, name).has_value(); };
      Narrowed value = std::ranges::any_of(key, forbids) ? std::nullopt : narrow(property_of(schema_, parts, name));
      if (value) properties.emplace_back(name, std::move(*value));
      if (!value && required.contains(name)) return false;
    }
    if (!properties.empty()) out["properties"] = std::move(properties);
    if (!required.empty()) out["required"] = required;
    out["additionalProperties"] = false;
    if (has_unnamed_properties(schema_, parts)) add_unnamed_properties(parts, names, out);
    const Sizes sizes = sizes_of(parts, "minProperties", "maxProperties");
    return std::ssize(required) <= sizes.most && write_sizes(sizes, "minProperties", "maxProperties", out);
  }

  void add_unnamed_properties(const Parts& parts, const std::vector<std::string>& names, Json& out) {
    Parts key = joined({negator_.of_types(kStrings)}, values_of(parts, "propertyNames"));
    const bool is_any_key = key.size() == 1;
    if (!names.empty()) key.push_back(negator_.excluding("enum", names));
    std::set<std::string> patterns;
    for (const Json* properties : values_of(parts, "patternProperties")) {
      for (const auto& [pattern, property] : properties->get_ref<const Json::object_t&>()) patterns.insert(pattern);
    }
    Json kinds = Json::array();
    if (splits_cases_ && patterns.size() <= kMostKeyPatterns) {
      split_keys(parts, key, patterns, {}, kinds);
    } else {
      if (patterns.size() > 1) loose_.insert("patternProperties");
      for (const std::string& pattern : patterns)
        split_keys(parts, joined(key, {negator_.derived({{"pattern", pattern}})}), {}, {pattern}, kinds);
      if (patterns.empty()) split_keys(parts, key, {}, {}, kinds);
    }
    if (kinds.empty()) return;
    if (is_any_key && patterns.empty()) return out.update(kinds[0]);
    result_.beyond_xgrammar.insert(is_any_key ? "patternProperties" : "propertyNames");
    out["x-keys"] = std::move(kinds);
  }

  // Adds a kind of key for each set of patterns that a key can match together.
  void split_keys(const Parts& parts, const Parts& key, std::set<std::string> undecided, std::set<std::string> matched,
                  Json& kinds) {
    const Narrowed keys = narrow(key);
    if (!keys) return;
    if (!undecided.empty()) {
      const std::string pattern = undecided.extract(undecided.begin()).value();
      split_keys(parts, joined(key, {negator_.excluding("pattern", pattern)}), undecided, matched, kinds);
      matched.insert(pattern);
      return split_keys(parts, joined(key, {negator_.derived({{"pattern", pattern}})}), undecided, matched, kinds);
    }
    Parts value;
    for (const Json* part : parts) {
      const std::size_t before = value.size();
      for (const std::string& pattern : matched)
        value = joined(value, values_of(values_of({part}, "patternProperties"), pattern));
      if (const Json* other = schema_of_other_properties(*part); other && value.size() == before)
        value.push_back(other);
    }
    if (const Narrowed values = narrow(value)) kinds.push_back({{"x-key", *keys}, {"additionalProperties", *values}});
  }

  bool add_array(const Parts& parts, Json& out) {
    std::size_t tuple = 0;
    for (const Json* part : parts) tuple = std::max(tuple, tuple_size_of(*part));
    Sizes sizes = sizes_of(parts, "minItems", "maxItems");
    std::vector<Parts> places;
    for (std::size_t index = 0; index <= tuple; ++index) {
      Parts item;
      for (const Json* part : parts) {
        if (const Json* own = schema_of_item(*part, index)) item.push_back(own);
      }
      // Like an object's keys, items go beyond those that the schema describes only where they must.
      const auto has_tuple = [&](const Json* part) { return tuple_size_of(*part) > 0 && !schema_.is_derived(*part); };
      const bool ends = index == tuple && item.empty() && std::ranges::any_of(parts, has_tuple) &&
                        values_of(parts, "minItems").empty() && values_of(parts, "contains").empty();
      Narrowed value = ends ? std::nullopt : narrow(item);
      if (!value) {
        out["items"] = false;
        sizes.most = std::min(sizes.most, static_cast<int>(index));
        break;
      }
      index < tuple ? out["prefixItems"].push_back(std::move(*value)) : void(out["items"] = std::move(*value));
      places.push_back(std::move(item));
    }
    if (std::ranges::any_of(values_of(parts, "uniqueItems"), [](const Json* value) { return *value == true; })) {
      out["uniqueItems"] = true;
      result_.beyond_xgrammar.insert("uniqueItems");
      if (tuple > 0) loose_.insert("uniqueItems");  // An item may take the only value that a later one can have.
      if (tuple == 0 && !places.empty()) sizes.most = std::min(sizes.most, count_values(out["items"]));
    }
    for (const Json* part : parts) {
      if (part->contains("contains")) add_contains(*part, places, out);
    }
    return write_sizes(sizes, "minItems", "maxItems", out);
  }

  // Of a reference that `narrow` has returned. Only those of an enum are counted.
  int count_values(const Json& reference) const {
    const Json* values = member(result_.definitions[definition_number(reference)], "enum");
    return values == nullptr ? kUnbounded : static_cast<int>(values->size());
  }

  void add_contains(const Json& part, const std::vector<Parts>& places, Json& out) {
    auto [least, most] = sizes_of({&part}, "minContains", "maxContains");
    if (!part.contains("minContains")) least = 1;
    const std::size_t counts = std::max(least, most == kUnbounded ? 0 : most);
    if (out.contains("x-contains") || (counts + 1) * (places.size() + 1) > kMostCountedPlaces)
      return void(loose_.insert("contains"));
    result_.beyond_xgrammar.insert("contains");
    Json contains = {{"least", least}, {"most", most}, {"matches", Json::array()}, {"others", Json::array()}};
    const Json& wanted = part["contains"];
    for (const Parts& item : places) {
      contains["matches"].push_back(narrow(joined(item, {&wanted})).value_or(false));
      const Parts other = most == kUnbounded ? item : joined(item, {negator_.negation_of(wanted, "contains")});
      contains["others"].push_back(narrow(other).value_or(false));
    }
    out["x-contains"] = std::move(contains);
  }

  bool add_string(const Parts& parts, Json& out) {
    if (!scalars_.restricts_string(parts)) return true;
    const std::optional<int> text = scalars_.string(parts);
    if (text) out["x-text"] = *text;
    return text.has_value();
  }

  bool add_number(const Parts& parts, bool is_whole, Json& out) {
    const std::optional<int> text = scalars_.number(parts, is_whole);
    if (!text) return false;
    out["x-text"] = *text;
    for (const bool upper : {false, true}) add_bound(bound_of(parts, upper), upper, is_whole, out);
    if (!values_of(parts, "multipleOf").empty()) result_.beyond_xgrammar.insert("multipleOf");
    if (std::ranges::any_of(parts, [&](const Json* part) { return is_exclusion(schema_, *part); }))
      result_.beyond_xgrammar.insert("not");
    return true;
  }

  // For XGrammar, which takes only 64-bit integers as the bounds of integers.
  void add_bound(Bound bound, bool upper, bool is_whole, Json& out) {
    if (bound.value == nullptr) return;
    const char* inclusive = upper ? "maximum" : "minimum";
    const char* keyword = !bound.exclusive ? inclusive : upper ? "exclusiveMaximum" : "exclusiveMinimum";
    const auto number = bound.value->get<double>();
    if (std::abs(number) >= 0x1p63) {
      result_.beyond_xgrammar.insert(keyword);
    } else if (is_whole && bound.value->is_number_float()) {
      const double inside = upper ? std::floor(number) : std::ceil(number);
      out[inside == number ? keyword : inclusive] = static_cast<std::int64_t>(inside);
    } else {
      out[keyword] = *bound.value;
    }
  }

  JsonSchema schema_;  // A copy, which gets the derived nodes.
  bool splits_cases_;
  NarrowedSchema result_;
  std::set<std::string> loose_;
  Negator negator_{schema_};
  ScalarRules scalars_{schema_, result_.texts, loose_};
  std::map<Parts, std::size_t> defined_;
  int nodes_ = 0;
  std::size_t option_pairs_ = 0;
  int depth_ = 0;
};

}  // namespace

int definition_number(const Json& reference) {
  const auto& pointer = reference["$ref"].get_ref<const std::string&>();
  return std::stoi(pointer.substr(pointer.rfind('/') + 1));
}

NarrowedSchema narrow_schema(const JsonSchema& schema, std::set<std::string>& loose) {
  NarrowedSchema narrowed;
  Budget::at_most(kSecondsToNarrow, "spelling out the schema", [&] {
    try {
      narrowed = Narrower(schema, true).run(loose);
    } catch (const TooManyParts&) {
      narrowed = Narrower(schema, false).run(loose);
    }
  });
  return narrowed;
}

}  // namespace outrider::grammar
