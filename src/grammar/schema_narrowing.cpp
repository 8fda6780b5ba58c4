#include "grammar/schema_narrowing.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <optional>
#include <vector>

#include "base/error.h"
#include "grammar/schema_check.h"
#include "grammar/schema_keywords.h"
#include "grammar/string_pattern.h"

namespace outrider::grammar {
namespace {

constexpr int kMostNodes = 20'000;
constexpr int kDeepest = 256;
// XGrammar's time and memory grow with the square of an object's optional properties, and again with a count of them.
constexpr std::size_t kMostOptionalProperties = 1000;
constexpr std::size_t kMostCountedProperties = 32;
// It writes bounded numbers with six decimals.
constexpr double kNarrowestRange = 2e-6;

// Schemas that all bind one value.
using Parts = std::vector<const Json*>;
// Empty if no value fits.
using Narrowed = std::optional<Json>;

struct TypeKeywords {
  const char* type;
  std::vector<const char*> keywords;  // Without a `type`, these suggest it.
};

const TypeKeywords kTypes[] = {{"object",
                                {"properties", "required", "additionalProperties", "patternProperties", "propertyNames",
                                 "minProperties", "maxProperties"}},
                               {"array", {"items", "prefixItems", "minItems", "maxItems", "contains", "uniqueItems"}},
                               {"string", {"pattern", "minLength", "maxLength"}},
                               {"number", {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}},
                               {"integer", {}},
                               {"boolean", {}},
                               {"null", {}}};

Parts values_of(const Parts& parts, std::string_view keyword) {
  Parts values;
  for (const Json* part : parts) {
    if (const Json* value = member(*part, keyword)) values.push_back(value);
  }
  return values;
}

std::set<std::string> required_by(const Parts& parts) {
  std::set<std::string> names;
  for (const Json* list : values_of(parts, "required")) {
    if (list->is_array()) names.insert(list->begin(), list->end());
  }
  return names;
}

Narrowed any_of(std::vector<Narrowed> branches) {
  std::erase(branches, std::nullopt);
  if (branches.size() <= 1) return branches.empty() ? std::nullopt : std::move(branches.front());
  Json choice = {{"anyOf", Json::array()}};
  for (Narrowed& branch : branches) choice["anyOf"].push_back(std::move(*branch));
  return choice;
}

// Returns false if the two limits contradict each other.
bool copy_size_limits(const Parts& parts, const char* least, const char* most, Json& out) {
  const auto count = [](const Json* limit) {
    return static_cast<int>(std::min<double>(limit->get<double>(), INT32_MAX));
  };
  for (const Json* limit : values_of(parts, least)) out[least] = std::max(count(limit), out.value(least, 0));
  for (const Json* limit : values_of(parts, most)) out[most] = std::min(count(limit), out.value(most, INT32_MAX));
  return out.value(least, 0) <= out.value(most, INT32_MAX);
}

class Narrower {
 public:
  Narrower(const JsonSchema& schema, std::set<std::string>& loose) : schema_(schema), loose_(loose) {}

  Json run() {
    Narrowed root = narrow({&schema_.root()});
    if (!root) fail("no value can satisfy the schema");
    if (!definitions_.empty()) (*root)["$defs"] = std::move(definitions_);
    return std::move(*root);
  }

 private:
  // The choices made on the way to a branch of anyOf or oneOf.
  struct Decisions {
    std::set<const Json*> lists;
    std::set<std::string> omitted;  // Properties that would make another branch of a oneOf hold too.
  };

  struct Definition {
    std::string name;
    bool is_empty = false;
  };

  // Whatever a reference reaches becomes a definition, which keeps recursive schemas finite.
  Narrowed narrow(const Parts& given) {
    Parts parts;
    if (!gather(given, parts)) return choose(parts, {});
    const auto [entry, is_new] = defined_.try_emplace(parts, Definition{fmt::format("d{}", defined_.size())});
    Definition& definition = entry->second;
    if (is_new) {
      const Narrowed body = choose(parts, {});
      definition.is_empty = !body;
      if (body) definitions_[definition.name] = *body;
    }
    if (definition.is_empty) return {};
    return Json{{"$ref", "#/$defs/" + definition.name}};
  }

  // Adds the nodes and all that they include. Returns whether it followed a reference.
  bool gather(Parts nodes, Parts& parts) {
    bool followed = false;
    std::set<const Json*> seen(parts.begin(), parts.end());
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      const Json& node = *nodes[i];
      if (!seen.insert(&node).second) continue;
      count_node();
      if (const Json* target = schema_.target_of(node)) {
        followed = true;
        nodes.push_back(target);
        const std::size_t notes = node.count("description") + node.count("title") + node.count("default");
        if (schema_.is_only_reference(node) || node.size() == 1 + notes) continue;
      }
      parts.push_back(&node);
      if (const Json* all = member(node, "allOf")) {
        for (const Json& child : *all) nodes.push_back(&child);
      }
    }
    return followed;
  }

  void count_node() {
    if (++nodes_ > kMostNodes)
      fail("the schema has more than {} parts once its combinations are spelled out", kMostNodes);
  }

  Narrowed choose(const Parts& parts, const Decisions& decisions) {
    if (++depth_ > kDeepest) fail("the schema nests deeper than {} levels", kDeepest);
    Narrowed result = choose_unguarded(parts, decisions);
    --depth_;
    return result;
  }

  Narrowed choose_unguarded(const Parts& parts, const Decisions& decisions) {
    if (std::ranges::any_of(parts, [](const Json* part) { return *part == false; })) return {};
    if (const Parts constants = values_of(parts, "const"); !constants.empty())
      return listed(parts, Json::array({*constants[0]}));
    if (const Parts lists = values_of(parts, "enum"); !lists.empty()) return listed(parts, *lists[0]);
    for (const char* keyword : {"anyOf", "oneOf"}) {
      for (const Json* list : values_of(parts, keyword)) {
        if (!decisions.lists.contains(list))
          return branch(parts, decisions, *list, keyword == std::string_view("oneOf"));
      }
    }
    note_loose(parts,
               {"not", "if", "dependencies", "dependentRequired", "dependentSchemas", "contains", "uniqueItems"});
    return typed(parts, decisions.omitted);
  }

  void note_loose(const Parts& parts, std::initializer_list<const char*> keywords) {
    for (const char* keyword : keywords) {
      if (!values_of(parts, keyword).empty()) loose_.insert(keyword);
    }
  }

  Narrowed listed(const Parts& parts, const Json& values) const {
    Json kept = Json::array();
    for (const Json& value : values) {
      // A part that holds nothing but this list would cost a pass over it for each value.
      const auto breaks = [&](const Json* part) {
        return !is_plain_list(*part, values, value) && find_violation(schema_, *part, value);
      };
      if (std::ranges::none_of(parts, breaks)) kept.push_back(value);
    }
    if (kept.empty()) return {};
    return Json{{"enum", std::move(kept)}};
  }

  static bool is_plain_list(const Json& part, const Json& values, const Json& value) {
    const Json* type = member(part, "type");
    const std::size_t notes =
        part.count("description") + part.count("title") + part.count("default") + part.count("type");
    return member(part, "enum") == &values && part.size() == 1 + notes &&
           (type == nullptr || allows_type(*type, value.type_name()));
  }

  Narrowed branch(const Parts& parts, const Decisions& earlier, const Json& list, bool exclusive) {
    if (exclusive) loose_.insert("oneOf");
    Parts options;
    for (const Json& option : list) options.push_back(&option);
    const bool stands_alone =
        earlier.lists.empty() && !constrains(parts, list) && (!exclusive || required_by(options).empty());
    std::vector<Narrowed> branches;
    for (const Json* option : options) {
      if (stands_alone) {
        branches.push_back(narrow({option}));
        continue;
      }
      Parts joined = parts;
      gather({option}, joined);
      Decisions decisions = earlier;
      decisions.lists.insert(&list);
      if (exclusive && !option->contains("properties")) decisions.omitted.merge(required_by(options));
      branches.push_back(choose(joined, decisions));
    }
    return any_of(std::move(branches));
  }

  // Whether anything but `list` binds the value.
  static bool constrains(const Parts& parts, const Json& list) {
    const auto is_used = [&](const char* keyword) {
      return std::ranges::any_of(values_of(parts, keyword), [&](const Json* value) { return value != &list; });
    };
    return std::ranges::any_of(std::array{"type", "anyOf", "oneOf", "not", "if", "format"}, is_used) ||
           std::ranges::any_of(kTypes,
                               [&](const TypeKeywords& type) { return std::ranges::any_of(type.keywords, is_used); });
  }

  Narrowed typed(const Parts& parts, const std::set<std::string>& omitted) {
    const Parts types = values_of(parts, "type");
    std::vector<Narrowed> branches;
    bool has_numbers = false;
    for (const auto& [name, keywords] : kTypes) {
      const std::string_view type = name;
      const bool wanted =
          types.empty()
              ? std::ranges::any_of(keywords, [&](const char* keyword) { return !values_of(parts, keyword).empty(); })
              : std::ranges::all_of(types, [&](const Json* allowed) { return allows_type(*allowed, type); });
      if (!wanted || (type == "integer" && has_numbers)) continue;
      has_numbers |= type == "number";
      Json out = {{"type", type}};
      const bool possible = type == "object"   ? add_object(parts, omitted, out)
                            : type == "array"  ? add_array(parts, out)
                            : type == "string" ? add_string(parts, out)
                                               : type == "boolean" || type == "null" || add_number(parts, out);
      branches.push_back(possible ? Narrowed(std::move(out)) : std::nullopt);
    }
    if (types.empty() && branches.empty()) return Json::object();
    return any_of(std::move(branches));
  }

  bool add_object(const Parts& parts, const std::set<std::string>& omitted, Json& out) {
    const std::set<std::string> required = required_by(parts);
    const std::vector<std::string> names = property_names(parts, required);
    const std::size_t optional = names.size() - required.size();
    optional_pairs_ += optional * optional;
    if (optional_pairs_ > kMostOptionalProperties * kMostOptionalProperties)
      fail("the schema has too many optional properties; a single object may have {}", kMostOptionalProperties);
    for (const std::string& name : names) {
      if (omitted.contains(name) && !required.contains(name)) continue;
      Parts property;
      for (const Json* part : parts)
        std::ranges::copy(schemas_of_property(schema_, *part, name), std::back_inserter(property));
      Narrowed value = narrow(property);
      if (value) out["properties"][name] = std::move(*value);
      if (!value && required.contains(name)) return false;
    }
    if (!required.empty()) out["required"] = required;
    if (!copy_size_limits(parts, "minProperties", "maxProperties", out)) return false;
    add_unnamed_properties(parts, names.empty() || out.value("minProperties", 0U) > names.size(), out);
    if (optional > kMostCountedProperties) {
      note_loose(parts, {"minProperties", "maxProperties"});
      out.erase("minProperties");
      out.erase("maxProperties");
    }
    return true;
  }

  static std::vector<std::string> property_names(const Parts& parts, const std::set<std::string>& required) {
    std::vector<std::string> names;
    std::set<std::string> seen;
    for (const Json* properties : values_of(parts, "properties")) {
      for (const auto& [name, property] : properties->get_ref<const Json::object_t&>()) {
        if (seen.insert(name).second) names.push_back(name);
      }
    }
    std::ranges::set_difference(required, seen, std::back_inserter(names));
    return names;
  }

  // A model may invent keys only where the schema speaks of them, or where there would be none otherwise.
  void add_unnamed_properties(const Parts& parts, bool needed, Json& out) {
    for (const Json* patterns : values_of(parts, "patternProperties")) {
      loose_.insert("patternProperties");
      for (const auto& [pattern, property] : patterns->get_ref<const Json::object_t&>()) {
        const auto spelled = spell_pattern(pattern);
        Narrowed value = spelled ? narrow({&property}) : std::nullopt;
        if (value) out["patternProperties"][spelled->text] = std::move(*value);
      }
    }
    Parts others;
    for (const Json* part : parts) {
      if (const Json* other = schema_of_other_properties(*part)) others.push_back(other);
    }
    // A free key could also match a pattern, and escape its schema.
    const bool allowed = !out.contains("patternProperties") && (needed || !others.empty());
    out["additionalProperties"] = allowed ? narrow(others).value_or(false) : Json(false);
    if (Parts names = values_of(parts, "propertyNames"); !names.empty()) {
      static const Json kString = {{"type", "string"}};
      loose_.insert("propertyNames");
      names.push_back(&kString);
      if (!allowed || out.contains("properties") || out["additionalProperties"] == false) return;
      if (Narrowed name = narrow(names)) out["propertyNames"] = std::move(*name);
    }
  }

  bool add_array(const Parts& parts, Json& out) {
    std::size_t tuple = 0;
    for (const Json* part : parts) tuple = std::max(tuple, tuple_size_of(*part));
    for (std::size_t index = 0; index <= tuple; ++index) {
      Parts item;
      for (const Json* part : parts) {
        if (const Json* own = schema_of_item(*part, index)) item.push_back(own);
      }
      const bool ends = index == tuple && tuple > 0 && item.empty() && values_of(parts, "minItems").empty();
      Narrowed value = ends ? std::nullopt : narrow(item);
      if (!value) {
        out["items"] = false;
        out["maxItems"] = index;
        break;
      }
      index < tuple ? out["prefixItems"].push_back(std::move(*value)) : void(out["items"] = std::move(*value));
    }
    return copy_size_limits(parts, "minItems", "maxItems", out);
  }

  bool add_string(const Parts& parts, Json& out) {
    if (!copy_size_limits(parts, "minLength", "maxLength", out)) return false;
    const bool has_limits = out.size() > 1;
    const Parts patterns = values_of(parts, "pattern");
    const auto spelled = patterns.empty() ? std::nullopt
                                          : spell_pattern(patterns[0]->get<std::string>(), out.value("minLength", 0),
                                                          out.value("maxLength", -1));
    const bool is_enforced = spelled.has_value();
    if (spelled) out["pattern"] = spelled->text;
    if (patterns.size() > (is_enforced ? 1U : 0U)) loose_.insert("pattern");
    if (const Parts formats = values_of(parts, "format"); !is_enforced && !formats.empty() && formats[0]->is_string())
      out["format"] = *formats[0];
    if (has_limits && (spelled ? !spelled->has_lengths : out.contains("format")))
      note_loose(parts, {"minLength", "maxLength"});
    return true;
  }

  bool add_number(const Parts& parts, Json& out) {
    const bool whole = out["type"] == "integer";
    Bound least;
    Bound most;
    for (const Json* part : parts) {
      least = stricter(least, bound_of(*part, false), false);
      most = stricter(most, bound_of(*part, true), true);
    }
    if (!whole && least.value != nullptr && most.value != nullptr && *least.value < *most.value &&
        most.value->get<double>() - least.value->get<double>() < kNarrowestRange) {
      out = {{"const", std::midpoint(least.value->get<double>(), most.value->get<double>())}};
      return true;
    }
    add_bound(least, false, whole, out);
    add_bound(most, true, whole, out);
    note_loose(parts, {"multipleOf"});
    if (const Parts factors = values_of(parts, "multipleOf");
        whole && !factors.empty() && factors[0]->is_number_integer())
      out["multipleOf"] = *factors[0];
    if (least.value == nullptr || most.value == nullptr) return true;
    return least.exclusive || most.exclusive ? *least.value < *most.value : *least.value <= *most.value;
  }

  // XGrammar takes only 64-bit integers as the bounds of integers.
  void add_bound(Bound bound, bool upper, bool whole, Json& out) {
    if (bound.value == nullptr) return;
    const char* inclusive = upper ? "maximum" : "minimum";
    const char* keyword = !bound.exclusive ? inclusive : upper ? "exclusiveMaximum" : "exclusiveMinimum";
    const auto number = bound.value->get<double>();
    if (std::abs(number) >= 0x1p63) {
      loose_.insert(keyword);
    } else if (whole && bound.value->is_number_float()) {
      const double inside = upper ? std::floor(number) : std::ceil(number);
      out[inside == number ? keyword : inclusive] = static_cast<std::int64_t>(inside);
    } else {
      out[keyword] = *bound.value;
    }
  }

  const JsonSchema& schema_;
  std::set<std::string>& loose_;
  std::map<Parts, Definition> defined_;
  Json definitions_ = Json::object();
  int nodes_ = 0;
  std::size_t optional_pairs_ = 0;
  int depth_ = 0;
};

}  // namespace

Json narrow_schema(const JsonSchema& schema, std::set<std::string>& loose) { return Narrower(schema, loose).run(); }

}  // namespace outrider::grammar
