#include "server/messages/messages_tools.h"

#include <algorithm>

#include "base/error.h"
#include "server/wire/field_checks.h"
#include "server/wire/json_values.h"

namespace outrider::server {
namespace {

void add_messages_tool(const Field& tool, std::vector<Tool>& tools) {
  if (tool["type"].value_or<std::string>("custom") != "custom") return leave_out_built_in(tool);
  require_object(tool["input_schema"]);
  auto description = tool["description"].value_or<std::string>("");
  for (const Field& example : tool["input_examples"].items())
    description += "\nExample input: " + to_json_text(example);
  tools.push_back(
      function_tool(read_tool_name(tool["name"]), description, tool["input_schema"], tool["strict"].value_or(false)));
}

Field find_declared_tool(const Field& name, const Body& body) {
  const auto wanted = name.get<std::string>();
  for (const Field& tool : body["tools"].items()) {
    if (tool["name"].optional<std::string>() == wanted) return tool;
  }
  reject(name.name(), "{} is '{:.64}', which is not among the tools", name.name(), wanted);
}

}  // namespace

std::vector<Tool> read_messages_tools(const Body& body) {
  std::vector<Tool> tools;
  for (const Field& tool : body["tools"].items()) add_messages_tool(tool, tools);
  return tools;
}

void apply_tool_change(const Field& block, const Body& body, std::vector<Tool>& tools) {
  const Field tool = block["tool"];
  const bool is_definition = read_one_of(tool["type"], {"tool_reference", "tool_definition"}) == "tool_definition";
  const auto name = (is_definition ? tool["definition"] : tool)["name"].get<std::string>();
  const auto has_name = [&](const Tool& known) { return known.name == name; };
  const bool is_addition = block["type"].get<std::string>() == "tool_addition";
  if (is_addition && !is_definition && std::ranges::any_of(tools, has_name)) return;
  std::erase_if(tools, has_name);
  if (is_addition)
    add_messages_tool(is_definition ? tool["definition"] : find_declared_tool(tool["name"], body), tools);
}

ToolChoice read_messages_choice(const Body& body, std::vector<Tool> tools) {
  using enum ToolChoice::Mode;
  const Field given = body["tool_choice"];
  const std::string type = given ? read_one_of(given["type"], {"auto", "any", "tool", "none"}) : "auto";
  ToolChoice choice = type == "tool" ? choose_named(std::move(tools), given["name"].get<std::string>())
                                     : choose_among(std::move(tools), type == "any"    ? kRequired
                                                                      : type == "auto" ? kAuto
                                                                                       : kNone);
  choice.parallel = !given["disable_parallel_tool_use"].value_or(false) && body["parallel_tool_calls"].value_or(true);
  return choice;
}

}  // namespace outrider::server
