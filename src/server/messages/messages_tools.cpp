#include "server/messages/messages_tools.h"

#include <algorithm>

#include "base/error.h"
#include "server/wire/field_checks.h"
#include "server/wire/json_values.h"

namespace outrider::server {
namespace {

using Function = ChatTranslation::Function;

Function read_tool(const Field& tool) {
  read_one_of(tool["type"], {"custom"}, "custom");
  const Field schema = tool["input_schema"];
  require_object(schema);
  Function function{.name = tool["name"].get<std::string>(),
                    .description = tool["description"].value_or<std::string>(""),
                    .parameters = to_json_text(schema),
                    .strict = tool["strict"].value_or(false),
                    .source = tool.name(),
                    .parameters_source = schema.name()};
  for (const Field& example : tool["input_examples"].items()) {
    function.description += "\nExample input: " + to_json_text(example);
  }
  return function;
}

Function find_declared_tool(const Field& name, const Body& body) {
  const auto wanted = name.get<std::string>();
  for (const Field& tool : body["tools"].items()) {
    if (tool["name"].get<std::string>() == wanted) return read_tool(tool);
  }
  reject(name.name(), "{} is '{:.64}', which is not among the tools", name.name(), wanted);
}

}  // namespace

void translate_messages_tools(const Body& body, ChatTranslation& chat) {
  for (const Field& tool : body["tools"].items()) chat.functions.push_back(read_tool(tool));
  const Field choice = body["tool_choice"];
  if (!choice) return;
  const std::string type = read_one_of(choice["type"], {"auto", "any", "tool", "none"});
  if (type == "tool") {
    chat.forced_function = choice["name"].get<std::string>();
  } else {
    chat.settings["tool_choice"] = {type == "any" ? "required" : type, choice.name()};
  }
  if (const Field single = choice["disable_parallel_tool_use"]; single.value_or(false)) {
    chat.settings["parallel_tool_calls"] = {false, single.name()};
  }
}

void apply_tool_change(const Field& block, const Body& body, ChatTranslation& chat) {
  const Field tool = block["tool"];
  const bool is_definition = read_one_of(tool["type"], {"tool_reference", "tool_definition"}) == "tool_definition";
  const auto name = (is_definition ? tool["definition"] : tool)["name"].get<std::string>();
  const auto has_name = [&](const Function& function) { return function.name == name; };
  const bool is_addition = block["type"].get<std::string>() == "tool_addition";
  if (is_addition && !is_definition && std::ranges::any_of(chat.functions, has_name)) return;
  std::erase_if(chat.functions, has_name);
  if (!is_addition) return;
  chat.functions.push_back(is_definition ? read_tool(tool["definition"]) : find_declared_tool(tool["name"], body));
}

}  // namespace outrider::server
