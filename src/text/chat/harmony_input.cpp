#include "text/chat/harmony_input.h"

#include <string>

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

// The template refuses a message that quotes one of these headers, as a reply about the format itself does. A space
// hides them from it.
void space_quoted_headers(std::string& text) {
  for (const std::string_view header : {kAnalysisHeader, kFinalHeader}) {
    if (text.find(header) == std::string::npos) continue;
    const Value spaced = std::string(header).insert(header.rfind('<'), " ");
    text = jinja::call_method(text, "replace", {header, spaced}).string();
  }
}

// The template has room for one text before a call, so a preamble rides on the reasoning as a message of its own.
void put_preamble_after_reasoning(Message& message) {
  const std::string preamble = message.text();
  if (!message.reasoning || message.reasoning->empty() || preamble.empty()) return;
  message.reasoning->append("<|end|><|start|>assistant<|channel|>commentary<|message|>").append(preamble);
  message.texts.clear();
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
  function = with_member(function, "parameters", with_printable_defaults(member(function, "parameters")));
  return with_member(tool, "function", std::move(function));
}

}  // namespace

bool is_harmony_template(std::string_view source) { return source.find(kAnalysisHeader) != std::string_view::npos; }

void fit_harmony_messages(Messages& messages) {
  for (Message& message : messages) {
    if (message.role != "assistant") continue;
    // Headers in the last message are a prefill, to which the template's refusal is the right answer.
    if (&message != &messages.back()) {
      for (std::string& text : message.texts) space_quoted_headers(text);
      if (message.reasoning) space_quoted_headers(*message.reasoning);
    }
    if (!message.calls.empty()) put_preamble_after_reasoning(message);
  }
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
