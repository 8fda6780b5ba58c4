#include "server/responses/responses_tools.h"

#include <set>

#include "base/error.h"
#include "server/wire/field_checks.h"
#include "server/wire/json_values.h"

namespace outrider::server {
namespace {

constexpr std::string_view kCustomParameters =
    R"({"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"],)"
    R"( "additionalProperties": false})";

std::string qualified(const std::string& space, const std::string& name) {
  return space.empty() ? name : space + "__" + name;
}

void add_tool(const Field& tool, const std::string& space, ChatTranslation& chat, ResponsesTools& tools) {
  const bool is_custom = read_one_of(tool["type"], {"function", "custom"}) == "custom";
  const auto name = tool["name"].get<std::string>();
  const Field parameters = tool["parameters"];
  ChatTranslation::Function function{.name = qualified(space, name),
                                     .description = tool["description"].value_or<std::string>(""),
                                     .strict = tool["strict"].value_or(false),
                                     .source = tool.name(),
                                     .parameters_source = parameters.name()};
  if (is_custom) {
    read_one_of(tool["format"]["type"], {"text"}, "text");
    function.parameters = kCustomParameters;
  } else if (parameters) {
    require_object(parameters);
    function.parameters = to_json_text(parameters);
  }
  tools[function.name] = {name, space, is_custom};
  chat.functions.push_back(std::move(function));
}

// A tool in a namespace may be chosen by its own name, if no other has that.
std::string find_chosen(const Field& choice, const ResponsesTools& tools) {
  read_one_of(choice["type"], {"function", "custom"});
  std::string wanted = function_name_of(choice);
  if (tools.contains(wanted)) return wanted;
  std::vector<std::string> matches;
  for (const auto& [function, tool] : tools) {
    if (tool.name == wanted) matches.push_back(function);
  }
  if (matches.size() == 1) return matches.front();
  reject(choice.name(), "{} names '{:.64}', which is {}", choice.name(), wanted,
         matches.empty() ? "not among the tools" : "in several namespaces; write it as NAMESPACE__NAME");
}

void translate_choice(const Field& choice, const ResponsesTools& tools, ChatTranslation& chat) {
  if (choice.is_string()) {
    chat.settings["tool_choice"] = {read_one_of(choice, {"auto", "required", "none"}), choice.name()};
  } else if (read_one_of(choice["type"], {"function", "custom", "allowed_tools"}) != "allowed_tools") {
    chat.forced_function = find_chosen(choice, tools);
  } else {
    std::set<std::string> allowed;
    for (const Field& tool : choice["tools"].items()) allowed.insert(find_chosen(tool, tools));
    std::erase_if(chat.functions, [&](const auto& function) { return !allowed.contains(function.name); });
    chat.settings["tool_choice"] = {read_one_of(choice["mode"], {"auto", "required"}), choice.name()};
  }
}

}  // namespace

ResponsesTools translate_responses_tools(const Body& body, ChatTranslation& chat) {
  ResponsesTools tools;
  for (const Field& tool : body["tools"].items()) {
    if (read_one_of(tool["type"], {"function", "custom", "namespace"}) != "namespace") {
      add_tool(tool, "", chat, tools);
      continue;
    }
    const auto space = tool["name"].get<std::string>();
    // Each member repeats it.
    constexpr std::size_t kMaxNamespaceBytes = 256;
    if (space.size() > kMaxNamespaceBytes) tool["name"].expected(fmt::format("at most {} bytes", kMaxNamespaceBytes));
    for (const Field& member : tool["tools"].items()) add_tool(member, space, chat, tools);
  }
  if (const Field choice = body["tool_choice"]) translate_choice(choice, tools, chat);
  return tools;
}

std::string function_name_of(const Field& tool) {
  return qualified(tool["namespace"].value_or<std::string>(""), tool["name"].get<std::string>());
}

std::string arguments_of_custom_input(std::string_view input) {
  std::string arguments;
  JsonWriter(arguments).begin_object().field("input", input).end_object();
  return arguments;
}

std::string custom_input_of_arguments(const std::string& arguments) {
  const auto object = parse_object(arguments);
  return object && (*object)["input"].is_string() ? (*object)["input"].get<std::string>() : arguments;
}

}  // namespace outrider::server
