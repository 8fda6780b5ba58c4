#include "server/chat/tool_choice.h"

#include <set>

#include "base/error.h"

namespace outrider::server {
namespace {

using Mode = ToolChoice::Mode;

bool equals(const Field& field, std::string_view text) { return field.is_string() && field.get<std::string>() == text; }

void refuse_legacy_fields(const Body& body) {
  if (!body["functions"].is_blank()) reject("functions", "functions is not supported; send them as tools");
  const Field call = body["function_call"];
  if (call && !equals(call, "none") && !equals(call, "auto")) {
    reject("function_call", "function_call is not supported; use tool_choice");
  }
}

// Of {"type": "function", "function": {"name": ...}}.
std::string function_name(const Field& tool) {
  if (const Field type = tool["type"]; type && !equals(type, "function")) {
    reject(type.name(), "{} must be \"function\", not \"{:.64}\"", type.name(), type.get<std::string>());
  }
  const Field name = tool["function"]["name"];
  if (name.get<std::string>().empty()) reject(name.name(), "{} must not be empty", name.name());
  return name.get<std::string>();
}

std::vector<Tool> read_tools(const Field& list) {
  std::vector<Tool> tools;
  for (const Field& item : list.items()) {
    tools.push_back({function_name(item), item, item["function"]["parameters"]});
    tools.back().parameters.members();  // Refuses anything but an object.
  }
  return tools;
}

void keep_only(const std::vector<Field>& chosen, std::vector<Tool>& tools) {
  std::set<std::string> names;
  for (const Field& item : chosen) names.insert(function_name(item));
  std::erase_if(tools, [&](const Tool& tool) { return names.erase(tool.name) == 0; });
  if (!names.empty()) reject("tool_choice", "tool_choice names \"{:.64}\", which is not among tools", *names.begin());
}

Mode read_mode(const Field& mode) {
  const auto name = mode.value_or<std::string>("auto");
  if (name == "none") return Mode::kNone;
  if (name == "auto") return Mode::kAuto;
  if (name == "required") return Mode::kRequired;
  reject(mode.name(), R"({} must be "none", "auto" or "required", not "{:.64}")", mode.name(), name);
}

}  // namespace

ToolChoice read_tool_choice(const Body& body) {
  refuse_legacy_fields(body);
  ToolChoice choice{.tools = read_tools(body["tools"]), .parallel = body["parallel_tool_calls"].value_or(true)};
  const Field field = body["tool_choice"];
  if (!field || field.is_string()) {
    choice.mode = read_mode(field);
  } else if (equals(field["type"], "allowed_tools")) {
    choice.mode = read_mode(field["allowed_tools"]["mode"]);
    choice.is_restricted = true;
    keep_only(field["allowed_tools"]["tools"].items(), choice.tools);
  } else {
    choice.mode = Mode::kNamed;
    keep_only({field}, choice.tools);
  }
  if (choice.tools.empty()) {
    if (choice.is_forced()) reject("tool_choice", "tool_choice demands a call, so it needs at least one of tools");
    choice.mode = Mode::kNone;
  }
  return choice;
}

}  // namespace outrider::server
