#include "text/chat/tools_as_text.h"

#include "text/chat/json_value.h"
#include "text/jinja/parser.h"
#include "text/jinja/printing.h"
#include "text/jinja/renderer.h"

namespace outrider::chat {
namespace {

// The form that most models have seen, whatever their template says.
constexpr std::string_view kHermesCalls =
    R"({% for call in calls %}{{ '' if loop.first else '\n' }}<tool_call>{{ '\n' ~ call | tojson ~ '\n' }}</tool_call>)"
    R"({% endfor %})";

}  // namespace

std::string tool_preamble(const jinja::Items& tools, std::string_view call_template) {
  std::string text = "# Tools\n\nYou can call these tools. Each has a JSON schema of its arguments.\n\n<tools>\n";
  for (const jinja::Value& tool : tools) text.append(jinja::to_json(tool, {})).append("\n");
  const ToolCall example{.name = "tool_name", .arguments = object_of({{"argument_name", "value"}})};
  return text + "</tools>\n\nTo call a tool, write the call in exactly this form:\n\n" +
         calls_as_text({&example, 1}, call_template) +
         "\n\nThe result comes in the next message. If you need no tool, answer directly.";
}

std::string calls_as_text(std::span<const ToolCall> calls, std::string_view call_template) {
  jinja::Items values;
  for (const ToolCall& call : calls) values.push_back(object_of({{"name", call.name}, {"arguments", call.arguments}}));
  jinja::Dict variables;
  variables.set("calls", jinja::Value::list(std::move(values)));
  return jinja::render(jinja::parse(call_template.empty() ? kHermesCalls : call_template), variables);
}

std::string result_as_text(const Message& result) { return "<tool_response>\n" + result.text() + "\n</tool_response>"; }

}  // namespace outrider::chat
