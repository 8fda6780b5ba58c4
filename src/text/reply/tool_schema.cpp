#include "text/reply/tool_schema.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "net/url.h"

namespace outrider::reply {
namespace {

constexpr std::size_t kMostSteps = 200'000;
// A search may backtrack so often from each place in the text, which costs about as much as one step.
constexpr std::uint32_t kMostBacktracks = 1000;

std::string_view last_segment(std::string_view uri) { return uri.substr(uri.rfind('/') + 1); }

bool has_name(const Json& node, std::string_view name) {
  const auto text_of = [&](const char* keyword) {
    const Json& value = keyword_of(node, keyword);
    return value.is_string() ? std::string_view(value.get_ref<const std::string&>()) : std::string_view();
  };
  if (name.starts_with('#') && name.substr(1) == text_of("$anchor")) return true;
  return last_segment(name) == last_segment(text_of("$id")) || last_segment(name) == last_segment(text_of("id"));
}

}  // namespace

const Json& keyword_of(const Json& node, std::string_view keyword) {
  static const Json kNull;
  if (!node.is_object()) return kNull;
  for (const auto& [name, value] : node.get_ref<const Json::object_t&>()) {
    if (name == keyword) return value;
  }
  return kNull;
}

const std::vector<Json>& items_of(const Json& node, std::string_view keyword) {
  static const std::vector<Json> kNone;
  const Json& list = keyword_of(node, keyword);
  return list.is_array() ? list.get_ref<const Json::array_t&>() : kNone;
}

bool ToolSchema::spend(std::size_t steps) { return (steps_ += steps) <= kMostSteps; }

const Json* ToolSchema::target_of(const Json& node) {
  const Json& reference = keyword_of(node, "$ref");
  if (!reference.is_string() || !spend(1 + reference.get_ref<const std::string&>().size() / 64)) return nullptr;
  const auto [entry, is_new] = targets_.try_emplace(reference.get<std::string>());
  if (is_new) entry->second = resolve(entry->first);
  return entry->second;
}

const Json* ToolSchema::resolve(const std::string& reference) {
  const std::size_t hash = std::min(reference.find('#'), reference.size());
  const std::string fragment = net::unescape_url(std::string_view(reference).substr(hash));
  const Json* node = hash == 0 ? &root_ : find_named(root_, std::string_view(reference).substr(0, hash));
  if (node == nullptr || fragment.size() <= 1) return node;
  if (fragment[1] != '/') return find_named(*node, fragment);
  try {
    const Json::json_pointer pointer(fragment.substr(1));
    spend(node->at(pointer.parent_pointer()).size() / 16);
    return &node->at(pointer);
  } catch (const Json::exception&) {
    return nullptr;
  }
}

const Json* ToolSchema::find_named(const Json& node, std::string_view name) {
  if (!spend() || !node.is_structured() || name.ends_with('/')) return nullptr;
  if (has_name(node, name)) return &node;
  for (const Json& child : node) {
    if (const Json* found = find_named(child, name)) return found;
  }
  return nullptr;
}

std::vector<const Json*> ToolSchema::schemas_of_property(const Json& node, const std::string& name) {
  std::vector<const Json*> found;
  const Json& properties = keyword_of(node, "properties");
  if (!spend(1 + (node.size() + properties.size()) / 16)) return found;
  if (const Json& own = keyword_of(properties, name); !own.is_null()) found.push_back(&own);
  if (const Json& patterns = keyword_of(node, "patternProperties"); patterns.is_object() && spend(patterns.size())) {
    for (const auto& [pattern, schema] : patterns.get_ref<const Json::object_t&>()) {
      if (matches(pattern, name).value_or(false)) found.push_back(&schema);
    }
  }
  if (const Json& others = keyword_of(node, "additionalProperties"); found.empty() && !others.is_null()) {
    found.push_back(&others);
  }
  return found;
}

std::optional<bool> ToolSchema::matches(const std::string& pattern, std::string_view text) {
  if (!spend(pattern.size() + 8 * text.size())) return {};
  const auto [entry, is_new] = patterns_.try_emplace(pattern);
  if (is_new) {
    int error = 0;
    PCRE2_SIZE offset = 0;
    constexpr std::uint32_t kLikeEcmaScript = PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_ALT_BSUX;
    entry->second.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(), kLikeEcmaScript,
                                      &error, &offset, nullptr),
                        pcre2_code_free);
  }
  if (!entry->second) return {};
  const std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> context(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data(pcre2_match_data_create(1, nullptr),
                                                                                 pcre2_match_data_free);
  pcre2_set_match_limit(context.get(), kMostBacktracks);
  const int result = pcre2_match(entry->second.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0, 0,
                                 data.get(), context.get());
  return result < PCRE2_ERROR_NOMATCH ? std::nullopt : std::optional(result >= 0);
}

}  // namespace outrider::reply
