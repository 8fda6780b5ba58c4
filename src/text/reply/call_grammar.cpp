#include "text/reply/call_grammar.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "text/reply/json_text.h"
#include "text/reply/mark_quoter.h"
#include "text/reply/scanner.h"

namespace outrider::reply::tag {
namespace {

// Empty unless all are tokens.
std::vector<TokenId> tokens_of(const std::vector<std::string_view>& marks, const Tokenizer& tokenizer) {
  std::vector<TokenId> tokens;
  if (token_marks_of(marks, tokenizer).size() < marks.size()) return tokens;
  for (const std::string_view mark : marks) tokens.push_back(tokenizer.find(mark).value_or(kNoToken));
  return tokens;
}

}  // namespace

Json text(std::string_view value) { return {{"type", "const_string"}, {"value", value}}; }

Json regex(std::string_view pattern) { return {{"type", "regex"}, {"pattern", pattern}}; }

Json sequence(std::vector<Json> elements) { return {{"type", "sequence"}, {"elements", std::move(elements)}}; }

Json one_of(std::vector<Json> elements) { return {{"type", "or"}, {"elements", std::move(elements)}}; }

Json optional(Json content) { return {{"type", "optional"}, {"content", std::move(content)}}; }

Json any_number_of(Json content) { return repeated(std::move(content), 0); }

Json repeated(Json content, int least, std::optional<int> most) {
  if (!most && least <= 1) return {{"type", least == 0 ? "star" : "plus"}, {"content", std::move(content)}};
  return {{"type", "repeat"}, {"min", least}, {"max", most.value_or(-1)}, {"content", std::move(content)}};
}

Json json_fitting(Json schema) { return {{"type", "json_schema"}, {"json_schema", std::move(schema)}}; }

Json text_without(const std::vector<std::string_view>& excluded) {
  return {{"type", "any_text"}, {"excludes", excluded}};
}

Json mark(std::string_view mark, const Tokenizer& tokenizer) {
  const std::vector<TokenId> tokens = tokens_of({mark}, tokenizer);
  return tokens.empty() ? text(mark) : Json{{"type", "token"}, {"token", tokens.front()}};
}

Json text_without_marks(const std::vector<std::string_view>& marks, const Tokenizer& tokenizer) {
  const std::vector<TokenId> tokens = tokens_of(marks, tokenizer);
  if (tokens.empty()) return text_without(marks);
  return {{"type", "any_tokens"}, {"exclude_tokens", tokens}};
}

Json triggered(std::vector<std::pair<std::string, Json>> triggers, const Tokenizer& tokenizer) {
  std::vector<std::string_view> marks;
  for (const auto& trigger : triggers) marks.emplace_back(trigger.first);
  const std::vector<TokenId> tokens = tokens_of(marks, tokenizer);
  Json rules = Json::array();
  for (std::size_t i = 0; i < triggers.size(); ++i) {
    rules.push_back(Json::array({tokens.empty() ? Json(marks[i]) : Json(tokens[i]), std::move(triggers[i].second)}));
  }
  return {{"type", tokens.empty() ? "dispatch" : "token_dispatch"}, {"rules", std::move(rules)}};
}

Json one_of_tools(const CallDemand& demand, const std::function<Json(const DemandedTool&)>& format_of) {
  std::vector<Json> formats;
  for (const DemandedTool& tool : demand.tools) formats.push_back(format_of(tool));
  return one_of(std::move(formats));
}

Json json_arguments(const DemandedTool& tool) {
  return json_fitting(tool.schema != nullptr ? *tool.schema : Json{{"type", "object"}, {"additionalProperties", true}});
}

Json open_json_call(const DemandedTool& tool, std::string_view key) {
  return sequence({text("{\"name\": " + in_quotes(tool.name) + ", " + in_quotes(key) + ": "), json_arguments(tool)});
}

Json open_json_call(const CallDemand& demand, std::string_view key) {
  return one_of_tools(demand, [&](const DemandedTool& tool) { return open_json_call(tool, key); });
}

bool has_bare_names(const CallDemand& demand) {
  return std::ranges::all_of(demand.tools,
                             [](const auto& tool) { return std::ranges::all_of(tool.name, is_name_character); });
}

Json whole(Json format) { return {{"type", "structural_tag"}, {"format", std::move(format)}}; }

}  // namespace outrider::reply::tag
