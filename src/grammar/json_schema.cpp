#include "grammar/json_schema.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fmt/format.h>
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "grammar/automata/recognizer.h"
#include "grammar/budget.h"
#include "grammar/string_grammar.h"

#include "net/url.h"

namespace outrider::grammar {
namespace {

constexpr std::uint32_t kMostMatchSteps = 2'000'000;
constexpr double kSecondsToSearch = 1;

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

bool is_type_name(const Json& name) {
  return name.is_string() && is_among(name.get_ref<const std::string&>(),
                                      {"object", "array", "string", "number", "integer", "boolean", "null"});
}

bool is_list_of_names(const Json& value) { return value.is_array() && std::ranges::all_of(value, &Json::is_string); }

void require(bool holds, std::string_view keyword, std::string_view what) {
  if (!holds) fail("the schema's keyword \"{}\" must be {}", keyword, what);
}

// For the keywords that hold no schemas.
void check_plain_keyword(const std::string& keyword, const Json& value) {
  if (keyword == "type") {
    require(value.is_array() ? std::ranges::all_of(value, is_type_name) : is_type_name(value), keyword,
            "object, array, string, number, integer, boolean, null or a list of these");
  } else if (is_among(keyword, {"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties",
                                "minContains", "maxContains"})) {
    require(value.is_number() && value >= 0, keyword, "a count");
  } else if (is_among(keyword, {"minimum", "maximum"})) {
    require(value.is_number(), keyword, "a number");
  } else if (is_among(keyword, {"exclusiveMinimum", "exclusiveMaximum"})) {
    require(value.is_number() || value.is_boolean(), keyword, "a number");
  } else if (keyword == "multipleOf") {
    require(value.is_number() && value > 0, keyword, "a number above 0");
  } else if (keyword == "required") {
    // Draft 3's boolean lives on in tools' descriptions, where it means nothing.
    require(is_list_of_names(value) || value.is_boolean(), keyword, "a list of names");
  } else if (keyword == "enum") {
    require(value.is_array(), keyword, "a list");
  } else if (is_among(keyword, {"$dynamicRef", "$recursiveRef"})) {
    fail("the schema's keyword \"{}\" cannot be enforced; use $ref", keyword);
  }
}

// Respells what PCRE2 would refuse, or read otherwise than ECMAScript and our own parser do.
std::string for_pcre(std::string_view pattern) {
  constexpr std::pair<std::string_view, std::string_view> kRespellings[] = {
      {"\\s", "\\p{Xsp}"}, {"\\S", "\\P{Xsp}"}, {"\\v", "\\x0B"}, {"\\x{", "\\u{"}};
  std::string text;
  bool is_in_class = false;
  const auto is_class_escape = [](std::string_view rest) {
    return rest.size() > 1 && rest[0] == '\\' && std::string_view("dDsSwW").find(rest[1]) != std::string_view::npos;
  };
  for (bool follows_class = false; !pattern.empty();) {
    const auto found =
        std::ranges::find_if(kRespellings, [&](const auto& one) { return pattern.starts_with(one.first); });
    const bool is_respelled = found != std::end(kRespellings);
    const std::string_view atom = is_respelled ? found->first : pattern.substr(0, pattern[0] == '\\' ? 2 : 1);
    pattern.remove_prefix(atom.size());
    if (is_in_class && atom == "-" && (follows_class || is_class_escape(pattern))) text += '\\';
    text += is_respelled ? found->second : atom;
    if (!is_in_class && atom == "{" && pattern.size() > 1 && pattern[0] == ',' && pattern[1] >= '0' &&
        pattern[1] <= '9')
      text += '0';
    if (atom == "\\U" && pattern.size() >= 8) {
      text.back() = 'u';
      text += fmt::format("{{{}}}", pattern.substr(0, 8));
      pattern.remove_prefix(8);
    }
    if ((atom == "\\p" || atom == "\\P") && pattern.starts_with('{') && !pattern.starts_with("{^")) {
      const std::string_view name = pattern.substr(0, pattern.find('}'));
      text += "{" + short_property_name(name);
      pattern.remove_prefix(name.size());
    }
    is_in_class = atom == "[" || (is_in_class && atom != "]");
    follows_class = is_class_escape(atom);
  }
  return text;
}

// For what PCRE2 cannot compile, such as large counts, and for where it backtracks too long.
bool search_with_automaton(const std::string& pattern, std::string_view text) {
  bool is_match = false;
  Budget::at_most(kSecondsToSearch, "the search", [&] {
    const ByteNetwork network(network_matching(parse_regex(pattern, Dialect::kEcmaScript), Match::kAnywhere));
    is_match = accepts_text(network, text);
  });
  return is_match;
}

}  // namespace

JsonSchema::JsonSchema(Json document) : root_(std::make_shared<const Json>(std::move(document))) {
  const Json* dialect = member(*root_, "$schema");
  references_hide_siblings_ = dialect != nullptr && dialect->dump().find("draft-0") != std::string::npos;
  index_names(*root_);
  // Targets wait their turn, so that a long chain of references needs no deep stack.
  for (std::set<const Json*> waiting{root_.get()}; !waiting.empty();) {
    for (const Json* node : std::exchange(waiting, {})) visit(*node);
    for (const auto& [node, target] : targets_) {
      if (!visited_.contains(target)) waiting.insert(target);
    }
  }
}

const Json& JsonSchema::derive(Json node) {
  const auto kept = std::make_shared<const Json>(std::move(node));
  derived_[kept.get()] = kept;
  visit(*kept);
  return *kept;
}

Json JsonSchema::reference_to(const Json& node) {
  const auto [entry, is_new] = reference_numbers_.try_emplace(&node, referred_.size());
  if (is_new) referred_.push_back(&node);
  return {{"$ref", entry->second}};
}

const StringGrammar* JsonSchema::grammar_of(const Json& node) const {
  const auto found = grammars_.find(&node);
  return found == grammars_.end() ? nullptr : found->second.get();
}

const Json* JsonSchema::target_of(const Json& node) const {
  const auto found = targets_.find(&node);
  return found == targets_.end() ? nullptr : found->second;
}

void JsonSchema::index_names(const Json& value) {
  for (const char* keyword : {"$id", "id", "$anchor"}) {
    const Json* name = member(value, keyword);
    if (name == nullptr || !name->is_string()) continue;
    std::string uri = (keyword == std::string_view("$anchor") ? "#" : "") + name->get<std::string>();
    if (uri.ends_with('#')) uri.pop_back();
    named_.emplace(uri.substr(uri.rfind('/') + 1), &value);
    named_.emplace(std::move(uri), &value);
  }
  if (!value.is_structured()) return;
  for (const Json& child : value) index_names(child);
}

void JsonSchema::visit(const Json& node) {
  if (!visited_.insert(&node).second || node.is_boolean()) return;
  if (!node.is_object()) fail("a schema must be an object or a boolean, not {:.64}", node.dump());
  for (const auto& [keyword, value] : node.get_ref<const Json::object_t&>()) {
    if (keyword == "$ref") {
      require(value.is_string() || !derived_.empty(), keyword, "a string");
      targets_[&node] = value.is_string() ? &resolve(value.get<std::string>()) : referred_[value.get<int>()];
    } else if (keyword == "x-grammar") {
      grammars_[&node] = std::make_shared<const StringGrammar>(value);
    } else {
      visit_keyword(keyword, value);
    }
  }
  // What these two apply to depends on which subschemas matched.
  const bool combines =
      std::ranges::any_of(std::array{"$ref", "allOf", "anyOf", "oneOf", "if", "dependentSchemas", "contains"},
                          [&](const char* keyword) { return node.contains(keyword); });
  for (const char* keyword : {"unevaluatedProperties", "unevaluatedItems"}) {
    if (const Json* value = member(node, keyword); combines && value != nullptr && *value != true)
      fail("the schema's keyword \"{}\" cannot be enforced beside $ref, allOf, anyOf, oneOf, if or contains", keyword);
  }
}

void JsonSchema::visit_keyword(const std::string& keyword, const Json& value) {
  if (is_among(keyword, {"allOf", "anyOf", "oneOf", "prefixItems"}) || (keyword == "items" && value.is_array())) {
    require(value.is_array(), keyword, "a list of schemas");
    for (const Json& child : value) visit(child);
    if (keyword == "anyOf" || keyword == "oneOf") index_list(value, true);
  } else if (is_among(keyword, {"items", "additionalItems", "unevaluatedItems", "contains", "additionalProperties",
                                "unevaluatedProperties", "propertyNames", "not", "if", "then", "else"})) {
    require(value.is_object() || value.is_boolean(), keyword, "a schema");
    visit(value);
  } else if (is_among(keyword,
                      {"properties", "patternProperties", "dependencies", "dependentSchemas", "dependentRequired"})) {
    require(value.is_object(), keyword, "an object");
    for (const auto& [name, child] : value.get_ref<const Json::object_t&>()) {
      if (keyword == "patternProperties") compile(name);
      if (!keyword.starts_with("depend") || !is_list_of_names(child)) visit(child);
    }
  } else if (keyword == "pattern") {
    require(value.is_string(), keyword, "a string");
    compile(value.get<std::string>());
  } else {
    check_plain_keyword(keyword, value);
    if (keyword == "enum") index_list(value, false);
  }
}

void JsonSchema::index_list(const Json& list, bool holds_schemas) {
  Listing listing;
  for (const Json& entry : list) {
    const auto values = holds_schemas ? listed_values(entry) : std::span(&entry, 1);
    if (!values || (holds_schemas && is_only_reference(entry))) {
      listing.other_options.push_back(&entry);
      continue;
    }
    for (const Json& value : *values) {
      std::vector<const Json*>& options = listing.values[identity_of(value)];
      if (options.empty() || options.back() != &entry) options.push_back(&entry);
    }
  }
  listings_[&list] = std::make_shared<const Listing>(std::move(listing));
}

const Json& JsonSchema::resolve(const std::string& reference) const {
  if (const auto found = named_.find(reference); found != named_.end()) return *found->second;
  const std::size_t hash = std::min(reference.find('#'), reference.size());
  const auto resource = named_.find(reference.substr(0, hash));
  if (hash > 0 && resource == named_.end()) {
    fail("the schema's $ref \"{:.256}\" names another document, and none is fetched; copy it into $defs", reference);
  }
  try {
    const std::string pointer =
        net::unescape_url(std::string_view(reference).substr(std::min(hash + 1, reference.size())));
    return (hash > 0 ? *resource->second : *root_).at(Json::json_pointer(pointer));
  } catch (const Json::exception&) {
    fail("the schema's $ref \"{:.256}\" names nothing in it", reference);
  }
}

void JsonSchema::compile(const std::string& pattern) {
  if (patterns_.contains(pattern)) return;
  constexpr std::uint32_t kLikeEcmaScript = PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_ALT_BSUX | PCRE2_ALLOW_EMPTY_CLASS;
  const std::unique_ptr<pcre2_compile_context, decltype(&pcre2_compile_context_free)> context(
      pcre2_compile_context_create(nullptr), pcre2_compile_context_free);
  pcre2_set_compile_extra_options(
      context.get(), PCRE2_EXTRA_BAD_ESCAPE_IS_LITERAL | PCRE2_EXTRA_ALT_BSUX | PCRE2_EXTRA_ALLOW_SURROGATE_ESCAPES);
  const std::string source = for_pcre(pattern);
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(), kLikeEcmaScript, &error,
                                   &offset, context.get());
  patterns_[pattern].reset(code, pcre2_code_free);
  try {
    if (code == nullptr) parse_regex(pattern, Dialect::kEcmaScript);
  } catch (const Error&) {
    std::array<char, 256> message{};
    pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(message.data()), message.size());
    fail("the schema's pattern \"{:.256}\" is invalid: {}", pattern, message.data());
  }
}

bool JsonSchema::matches(const std::string& pattern, std::string_view text) const {
  if (const pcre2_code* code = patterns_.at(pattern).get()) {
    const std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> context(
        pcre2_match_context_create(nullptr), pcre2_match_context_free);
    const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data(pcre2_match_data_create(1, nullptr),
                                                                                   pcre2_match_data_free);
    pcre2_set_match_limit(context.get(), kMostMatchSteps);
    const int result =
        pcre2_match(code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0, 0, data.get(), context.get());
    if (result >= PCRE2_ERROR_NOMATCH) return result >= 0;
  }
  try {
    return search_with_automaton(pattern, text);
  } catch (const Error&) {
    fail("the pattern \"{:.256}\" takes too long to match", pattern);
  }
}

const Json* member(const Json& node, std::string_view key) {
  if (!node.is_object()) return nullptr;
  for (const auto& [name, value] : node.get_ref<const Json::object_t&>()) {
    if (name == key) return &value;
  }
  return nullptr;
}

std::optional<std::span<const Json>> listed_values(const Json& node) {
  if (const Json* constant = member(node, "const")) return std::span(constant, 1);
  if (const Json* values = member(node, "enum")) return std::span(values->get_ref<const Json::array_t&>());
  return {};
}

std::string identity_of(const Json& value) {
  if (value.is_number_float() && value.get<double>() == std::trunc(value.get<double>()))
    return fmt::format("{:.0f}", value.get<double>() + 0.0);
  if (!value.is_structured()) return value.dump(-1, ' ', false, Json::error_handler_t::replace);
  std::vector<std::string> entries;
  for (const auto& entry : value.items())
    entries.push_back((value.is_object() ? identity_of(entry.key()) + ":" : "") + identity_of(entry.value()));
  if (value.is_object()) std::ranges::sort(entries);
  return fmt::format("{}({})", value.type_name(), fmt::join(entries, ","));
}

bool allows_type(const Json& type, std::string_view name) {
  if (type.is_array()) return std::ranges::any_of(type, [&](const Json& one) { return allows_type(one, name); });
  const auto& allowed = type.get_ref<const std::string&>();
  return allowed == name || (allowed == "number" && name == "integer");
}

}  // namespace outrider::grammar
