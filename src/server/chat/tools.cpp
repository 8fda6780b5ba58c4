#include "server/chat/tools.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "server/wire/field_checks.h"
#include "server/wire/json_values.h"
#include "text/chat/conversation.h"
#include "text/chat/json_value.h"

namespace outrider::server {
namespace {

using Mode = ToolChoice::Mode;

jinja::Value definition_of(const std::string& name, const std::string& description, const Json* parameters,
                           bool is_strict) {
  jinja::Dict function;
  function.set("name", name);
  if (!description.empty()) function.set("description", description);
  if (parameters != nullptr) function.set("parameters", chat::to_value(*parameters));
  if (is_strict) function.set("strict", true);
  return chat::object_of({{"type", "function"}, {"function", std::move(function)}});
}

void keep_only(std::set<std::string> names, std::vector<Tool>& tools) {
  std::erase_if(tools, [&](const Tool& tool) { return names.erase(tool.name) == 0; });
  if (!names.empty()) reject("tool_choice", "tool_choice names \"{:.64}\", which is not among tools", *names.begin());
}

}  // namespace

Tool function_tool(std::string name, const std::string& description, const Field& parameters, bool is_strict) {
  if (parameters) require_object(parameters);
  jinja::Value definition = definition_of(name, description, parameters.json(), is_strict);
  return {.name = std::move(name),
          .definition = std::move(definition),
          .parameters = parameters ? std::make_shared<const Json>(*parameters.json()) : nullptr,
          .parameters_field = parameters.name(),
          .is_strict = is_strict};
}

Tool custom_tool(std::string name, const std::string& description, const Field& grammar) {
  const std::string key(chat::kCustomInput);
  Json schema = {{"type", "object"},
                 {"properties", {{key, {{"type", "string"}}}}},
                 {"required", Json::array({key})},
                 {"additionalProperties", false}};
  Json shown = schema;
  if (grammar) {
    const std::string syntax = read_one_of(grammar["syntax"], {"lark", "regex"});
    const auto definition = grammar["definition"].get<std::string>();
    schema["properties"][key]["x-grammar"] = {{"syntax", syntax}, {"definition", definition}};
    shown["properties"][key]["description"] = fmt::format("The raw text, which must match this {}:\n{}",
                                                          syntax == "lark" ? "Lark grammar" : "regex", definition);
  }
  jinja::Value definition = definition_of(name, description, &shown, false);
  return {.name = std::move(name),
          .definition = std::move(definition),
          .parameters = std::make_shared<const Json>(std::move(schema)),
          .parameters_field = grammar.name(),
          .is_strict = static_cast<bool>(grammar),
          .is_custom = true};
}

std::string custom_input_of(const std::string& arguments) {
  const auto object = parse_object(arguments);
  if (!object || !(*object)[chat::kCustomInput].is_string()) return arguments;
  return (*object)[chat::kCustomInput].get<std::string>();
}

std::string read_tool_name(const Field& name) {
  if (name.get<std::string>().empty()) reject(name.name(), "{} must not be empty", name.name());
  return name.get<std::string>();
}

void leave_out_built_in(const Field& tool) {
  const Field type = tool["type"];
  const auto name = type.get<std::string>();
  if (!tool["function"] && !tool["parameters"] && !tool["input_schema"]) return;
  reject(type.name(), "{} is '{:.64}', which is no type of tool that has a schema in this API", type.name(), name);
}

Mode read_tool_mode(const Field& mode) {
  const std::string name = read_one_of(mode, {"none", "auto", "required"}, "auto");
  return name == "none" ? Mode::kNone : name == "auto" ? Mode::kAuto : Mode::kRequired;
}

ToolChoice choose_among(std::vector<Tool> tools, Mode mode) {
  ToolChoice choice{.mode = mode, .tools = std::move(tools)};
  for (const Tool& tool : choice.tools) choice.shown.push_back(tool.definition);
  if (!choice.tools.empty()) return choice;
  if (choice.is_forced()) {
    reject("tool_choice",
           "tool_choice demands a call, so it needs at least one of tools, and a built-in one is left out");
  }
  return {};
}

ToolChoice choose_among_allowed(std::vector<Tool> tools, Mode mode, const std::set<std::string>& allowed) {
  keep_only(allowed, tools);
  ToolChoice choice = choose_among(std::move(tools), mode);
  choice.is_restricted = true;
  return choice;
}

ToolChoice choose_named(std::vector<Tool> tools, const std::string& name) {
  ToolChoice choice = choose_among(std::move(tools), Mode::kNamed);
  keep_only({name}, choice.tools);
  return choice;
}

}  // namespace outrider::server
