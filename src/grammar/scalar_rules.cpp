#include "grammar/scalar_rules.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <mutex>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "grammar/automata/byte_network.h"
#include "grammar/number_automata.h"
#include "grammar/string_formats.h"
#include "grammar/string_grammar.h"

namespace outrider::grammar {
namespace {

// Enough for every double that is written without an exponent.
constexpr int kUsualDecimals = 20;
// A number of so many digits stays distinct from its neighbours as a double.
constexpr int kExactDigits = 15;

constexpr double kLargestSpelledOut = 100'000;

// For our own expressions, which many schemas need. None is charged for them.
const Dfa& shared_dfa_of(const std::string& source) {
  static std::mutex mutex;
  static std::map<std::string, Dfa> known;
  const std::scoped_lock lock(mutex);
  if (const auto found = known.find(source); found != known.end()) return found->second;
  Effort effort;
  Dfa dfa = dfa_of(parse_regex(source, Dialect::kEcmaScript), Match::kWhole, effort);
  return known[source] = std::move(dfa);
}

std::vector<const Json*> excluded_values(const JsonSchema& schema, const Parts& parts,
                                         bool (Json::*is_wanted)() const) {
  std::vector<const Json*> values;
  for (const Json* list : excluded_by(schema, parts, "enum")) {
    for (const Json& value : *list) {
      if ((value.*is_wanted)()) values.push_back(&value);
    }
  }
  return values;
}

std::optional<Regex> plain_regex_of(const Json& pattern) {
  try {
    return without_lookaround(parse_regex(pattern.get<std::string>(), Dialect::kEcmaScript), Match::kAnywhere);
  } catch (const Error&) {
    return {};
  }
}

double size_spelled_out(const Regex& regex) {
  double size = 1;
  for (const Regex& part : regex.parts) size += size_spelled_out(part);
  return regex.kind == Regex::Kind::kRepeat ? size * (1.0 + (regex.most == kUnbounded ? regex.least : regex.most))
                                            : size;
}

struct Limit {
  Decimal value;
  Relation relation;
};

// A number just inside an exclusive bound could be read as the bound, so the next double stands in for that.
Limit limit_of(Bound bound, bool upper, bool is_whole) {
  const auto number = bound.value->get<double>();
  const double inside = std::nextafter(number, upper ? -HUGE_VAL : HUGE_VAL);
  const bool moves = bound.exclusive && !is_whole && number != 0 && std::isfinite(inside);
  return {Decimal((moves ? Json(inside) : *bound.value).dump()), {upper, moves || !bound.exclusive, !upper}};
}

// How numbers are written. One that is only bounded may have an exponent, and one that is divided or compared for
// equality has few enough digits to be read back exactly.
std::string numerals(bool is_whole, bool is_bounded, bool is_exact, int decimals) {
  if (is_whole) return R"(0|-?[1-9]\d*)";
  const std::string whole = R"(-?(?:0|[1-9]\d*))";
  const std::string exponent = R"([eE][+-]?\d\d?)";  // It cannot overflow.
  if (is_exact)
    return fmt::format(R"({0}|(?=-?[\d.]{{3,{1}}}$){0}\.\d+)", whole, std::max(kExactDigits + 1, decimals + 3));
  if (!is_bounded) return whole + R"((?:\.\d+)?(?:)" + exponent + ")?";
  return fmt::format(R"({0}(?:\.\d{{1,{1}}})?|-?[1-9](?:\.\d{{1,{2}}})?{3})", whole,
                     std::max(kUsualDecimals, decimals + 1), kUsualDecimals, exponent);
}

}  // namespace

bool ScalarRules::restricts_string(const Parts& parts) const {
  return !key_of(parts, {"minLength", "maxLength", "pattern", "format", "x-grammar"}).empty();
}

std::optional<int> ScalarRules::string(const Parts& parts) {
  const auto [least, most] = sizes_of(parts, "minLength", "maxLength");
  return remembered(fmt::format("string {} {} {}", least, most, key_of(parts, {"pattern", "format", "x-grammar"})),
                    [&] { return build_string(parts); });
}

std::optional<int> ScalarRules::number(const Parts& parts, bool is_whole) {
  std::string key = is_whole ? "integer " : "number ";
  for (const bool upper : {false, true}) {
    const auto [value, exclusive] = bound_of(parts, upper);
    key += fmt::format("{} {} ", value == nullptr ? "" : value->dump(), exclusive);
  }
  return remembered(key + key_of(parts, {"multipleOf"}), [&] { return build_number(parts, is_whole); });
}

// Neither order nor repetition matters, so the many cases of a combination share few automata.
std::string ScalarRules::key_of(const Parts& parts, std::initializer_list<const char*> keywords) const {
  std::set<std::string> demands;
  for (const Json* part : parts) {
    for (const char* keyword : keywords) {
      if (const Json* value = member(*part, keyword)) demands.insert(keyword + value->dump());
    }
    if (is_exclusion(schema_, *part)) demands.insert(fmt::format("not {}", static_cast<const void*>(part)));
  }
  return fmt::format("{}", fmt::join(demands, ";"));
}

std::optional<int> ScalarRules::remembered(const std::string& key,
                                           const std::function<std::optional<Network>()>& build) {
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  std::optional<Network> rules = build();
  if (!rules) return known_[key];
  texts_.push_back(std::move(*rules));
  return known_[key] = static_cast<int>(texts_.size()) - 1;
}

bool ScalarRules::try_to_narrow(std::optional<Dfa>& dfa, const std::function<Dfa()>& build) {
  try {
    effort_.renew();
    dfa = dfa ? intersection(*dfa, build(), effort_) : build();
    return true;
  } catch (const Error&) {
    return false;
  }
}

void ScalarRules::narrow(std::optional<Dfa>& dfa, const char* keyword, const std::function<Dfa()>& build) {
  if (!try_to_narrow(dfa, build)) loose_.insert(keyword);
}

const Dfa& ScalarRules::dfa_of_pattern(const std::string& pattern, Reading reading) {
  if (const auto found = patterns_.find({pattern, reading}); found != patterns_.end()) return found->second;
  Dfa dfa = dfa_of(parse_regex(pattern, Dialect::kEcmaScript, reading), Match::kAnywhere, effort_);
  return patterns_[{pattern, reading}] = std::move(dfa);
}

// Rules that no automaton holds cannot be combined with the string's other keywords.
Network ScalarRules::alone(Network rules, const Json& keyword, const Parts& parts, bool has_lengths) {
  const auto [least, most] = sizes_of(parts, "minLength", "maxLength");
  if (!has_lengths && least > 0) loose_.insert("minLength");
  if (!has_lengths && most != kUnbounded) loose_.insert("maxLength");
  for (const char* name : {"pattern", "x-grammar"}) {
    if (std::ranges::any_of(values_of(parts, name), [&](const Json* other) { return *other != keyword; }))
      loose_.insert(name);
  }
  if (!excluded_by(schema_, parts, "enum").empty() || !excluded_by(schema_, parts, "pattern").empty())
    loose_.insert("not");
  return rules;
}

std::optional<Network> ScalarRules::build_string(const Parts& parts) {
  const auto [least, most] = sizes_of(parts, "minLength", "maxLength");
  if (least > most) return {};
  std::optional<Dfa> dfa;
  for (const Json* part : parts) {
    const StringGrammar* grammar = schema_.grammar_of(*part);
    if (grammar != nullptr &&
        (!grammar->regex() || !try_to_narrow(dfa, [&] { return dfa_of(*grammar->regex(), Match::kWhole, effort_); })))
      return alone(grammar->rules(), (*part)["x-grammar"], parts);
  }
  for (const Json* pattern : values_of(parts, "pattern")) {
    if (try_to_narrow(dfa, [&] { return dfa_of_pattern(pattern->get<std::string>(), Reading::kNarrow); })) continue;
    // Where the automaton is too large, the recognizer can follow the many paths side by side.
    if (const std::optional<Regex> regex = plain_regex_of(*pattern)) {
      const bool has_lengths = size_spelled_out(*regex) <= kLargestSpelledOut;
      return alone(has_lengths ? network_of(*regex, least, most) : network_of(*regex), *pattern, parts, has_lengths);
    }
    loose_.insert("pattern");
  }
  for (const Json* pattern : excluded_by(schema_, parts, "pattern"))
    narrow(dfa, "pattern", [&] { return complement(dfa_of_pattern(pattern->get<std::string>(), Reading::kWide)); });
  std::vector<std::string> excluded;
  for (const Json* value : excluded_values(schema_, parts, &Json::is_string))
    excluded.push_back(value->get<std::string>());
  if (!excluded.empty()) narrow(dfa, "not", [&] { return complement(dfa_of(excluded, effort_)); });
  // A format asserts nothing, so it yields to the keywords that do.
  for (const Json* format : values_of(parts, "format")) {
    const auto pattern = format->is_string() ? pattern_of_format(format->get<std::string>()) : std::nullopt;
    if (!pattern) continue;
    std::optional<Dfa> formatted = dfa;
    if (try_to_narrow(formatted, [&] { return shared_dfa_of(*pattern); }) && accepts_any(*formatted, least, most))
      dfa = std::move(formatted);
  }
  if (!dfa) dfa = {.symbols = {CharSet::all()}, .targets = {0}, .accepting = {true}};
  if (!accepts_any(*dfa, least, most)) return {};
  return network_of(*dfa, least, most);
}

std::optional<Network> ScalarRules::build_number(const Parts& parts, bool is_whole) {
  std::vector<Limit> limits;
  bool may_be_negative = true;
  for (const bool upper : {false, true}) {
    const Bound bound = bound_of(parts, upper);
    if (bound.value == nullptr) continue;
    limits.push_back(limit_of(bound, upper, is_whole));
    may_be_negative &= upper || *bound.value < 0;
  }
  const Parts factors = values_of(parts, "multipleOf");
  const Parts excluded_factors = excluded_by(schema_, parts, "multipleOf");
  const Parts excluded = excluded_values(schema_, parts, &Json::is_number);
  int decimals = 0;
  for (const Limit& limit : limits) decimals = std::max(decimals, limit.value.decimals());
  const bool is_exact = !factors.empty() || !excluded_factors.empty() || !excluded.empty();
  if (is_exact) decimals = 0;
  for (const Json* factor : factors) decimals = std::max(decimals, Decimal(factor->dump()).decimals());
  const std::string form = numerals(is_whole, !limits.empty(), is_exact, decimals);
  std::optional<Dfa> dfa = shared_dfa_of(may_be_negative ? form : "(?!-)(?:" + form + ")");
  for (const Limit& limit : limits) {
    narrow(dfa, limit.relation.less ? "maximum" : "minimum",
           [&] { return numbers_compared_with(limit.value, limit.relation, effort_); });
  }
  for (const Json* factor : factors)
    narrow(dfa, "multipleOf", [&] { return multiples_of(Decimal(factor->dump()), effort_); });
  for (const Json* factor : excluded_factors)
    narrow(dfa, "not", [&] { return complement(multiples_of(Decimal(factor->dump()), effort_)); });
  for (const Json* value : excluded) {
    narrow(dfa, "not",
           [&] { return numbers_compared_with(Decimal(value->dump()), {.less = true, .greater = true}, effort_); });
  }
  if (!can_reach(*dfa, true)[0]) return {};
  return network_of(*dfa);
}

}  // namespace outrider::grammar
