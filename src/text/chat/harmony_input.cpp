#include "text/chat/harmony_input.h"

#include <map>
#include <span>
#include <string>
#include <vector>

#include "text/chat/json_value.h"
#include "text/jinja/builtins.h"
#include "text/jinja/printing.h"

namespace outrider::chat {
namespace {

using jinja::Dict;
using jinja::Items;
using jinja::Value;

constexpr std::string_view kAnalysisHeader = "<|channel|>analysis<|message|>";
constexpr std::string_view kFinalHeader = "<|channel|>final<|message|>";

std::string_view text_at(const Value& object, std::string_view key) {
  const Value* value = object.is_dict() ? object.dict().find_name(key) : nullptr;
  return value != nullptr && value->is_string() ? value->string() : std::string_view();
}

// The template refuses a message that quotes one of these headers, as a reply about the format itself does. A space
// hides them from it.
Value with_quoted_headers_spaced(Value message) {
  for (const char* key : {"content", "thinking"}) {
    for (const std::string_view header : {kAnalysisHeader, kFinalHeader}) {
      if (text_at(message, key).find(header) == std::string_view::npos) continue;
      const Value spaced = std::string(header).insert(header.rfind('<'), " ");
      message = with_member(message, key, jinja::call_method(member(message, key), "replace", {header, spaced}));
    }
  }
  return message;
}

// The template has room for one text before a call, so a preamble rides on the reasoning as a message of its own.
Value with_preamble_after_reasoning(const Value& message) {
  const std::string_view reasoning = text_at(message, "thinking");
  const std::string_view preamble = text_at(message, "content");
  if (reasoning.empty() || preamble.empty()) return message;
  std::string both(reasoning);
  both.append("<|end|><|start|>assistant<|channel|>commentary<|message|>").append(preamble);
  return with_member(with_member(message, "thinking", std::move(both)), "content", "");
}

// Each call's result, by its id or else by its place. Those that are left over come last.
std::vector<const Value*> in_order_of(const Items& calls, std::span<const Value> results) {
  std::multimap<std::string_view, std::size_t> waiting;
  for (std::size_t i = 0; i < calls.size(); ++i) waiting.emplace(text_at(calls[i], "id"), i);
  std::vector<const Value*> ordered(calls.size());
  std::vector<const Value*> strays;
  for (const Value& result : results) {
    const auto [call, end] = waiting.equal_range(text_at(result, "tool_call_id"));
    if (call == end) {
      strays.push_back(&result);
    } else {
      ordered[call->second] = &result;
      waiting.erase(call);
    }
  }
  auto stray = strays.begin();
  for (const Value*& result : ordered) {
    if (result == nullptr && stray != strays.end()) result = *stray++;
  }
  ordered.insert(ordered.end(), stray, strays.end());
  return ordered;
}

void add_calls_and_results(const Value& message, std::span<const Value> results, Items& messages) {
  const Value calls = member(message, "tool_calls");
  const std::vector<const Value*> ordered = in_order_of(calls.items(), results);
  const Value silent = with_member(with_member(Dict(), "role", "assistant"), "content", "");
  for (std::size_t i = 0; i < ordered.size(); ++i) {
    if (i < calls.length()) {
      const Value speaker = i == 0 ? with_preamble_after_reasoning(message) : silent;
      messages.push_back(with_member(speaker, "tool_calls", Value::list({calls.items()[i]})));
    }
    if (ordered[i] != nullptr) messages.push_back(*ordered[i]);
  }
}

// The template shows one call for each message, and names every result after the latest call.
Items with_one_call_each(const Items& messages) {
  Items reshaped;
  for (auto next = messages.begin(); next != messages.end();) {
    const Value& message = *next++;
    if (text_at(message, "role") != "assistant" || member(message, "tool_calls").is_none()) {
      reshaped.push_back(message);
      continue;
    }
    const auto results = next;
    while (next != messages.end() && text_at(*next, "role") == "tool") ++next;
    add_calls_and_results(message, {results, next}, reshaped);
  }
  return reshaped;
}

// The default of an enum or a union is added to a string as it is.
Value with_printable_defaults(const Value& parameters) {
  const Value properties = member(parameters, "properties");
  if (!properties.is_dict()) return parameters;
  Dict printable;
  for (const auto& [name, schema] : properties.dict()) {
    const bool is_choice = member(schema, "enum").truthy() || member(schema, "oneOf").truthy();
    const Value* value = is_choice ? schema.dict().find_name("default") : nullptr;
    const bool is_fit = value == nullptr || value->is_string();
    printable.set(name, is_fit ? schema : with_member(schema, "default", jinja::to_json(*value, {})));
  }
  return with_member(parameters, "properties", std::move(printable));
}

Value fit_tool(const Value& tool) {
  Value function = member(tool, "function");
  if (!function.is_dict()) return tool;
  if (member(function, "description").is_none()) function = with_member(function, "description", "");
  function = with_member(function, "parameters", with_printable_defaults(member(function, "parameters")));
  return with_member(tool, "function", std::move(function));
}

}  // namespace

bool is_harmony_template(std::string_view source) { return source.find(kAnalysisHeader) != std::string_view::npos; }

Items fit_harmony_messages(Items messages) {
  // Headers in the last message are a prefill, to which the template's refusal is the right answer.
  for (Value& message : std::span(messages).first(messages.size() - 1)) {
    if (text_at(message, "role") == "assistant") message = with_quoted_headers_spaced(message);
  }
  return with_one_call_each(messages);
}

void fit_harmony_variables(Dict& variables) {
  if (const Value* effort = variables.find_name("reasoning_effort"); effort != nullptr && effort->is_string()) {
    const std::string name = effort->string();
    if (name == "none" || name == "minimal") variables.set("reasoning_effort", "low");
    if (name == "xhigh" || name == "max") variables.set("reasoning_effort", "high");
  }
  if (const Value* given = variables.find_name("tools"); given != nullptr && given->is_list()) {
    Items tools;
    for (const Value& tool : given->items()) tools.push_back(fit_tool(tool));
    variables.set("tools", Value::list(std::move(tools)));
  }
}

}  // namespace outrider::chat
