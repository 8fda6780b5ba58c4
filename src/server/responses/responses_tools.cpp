#include "server/responses/responses_tools.h"

#include "base/error.h"
#include "server/wire/field_checks.h"

namespace outrider::server {
namespace {

std::string qualified(const std::string& space, const std::string& name) {
  return space.empty() ? name : space + "__" + name;
}

}  // namespace

void ResponsesToolList::add(const Field& list) {
  for (const Field& tool : list.items()) {
    if (tool["type"].get<std::string>() != "namespace") {
      add_tool(tool, "");
      continue;
    }
    const auto space = tool["name"].get<std::string>();
    // Each member repeats it.
    constexpr std::size_t kMaxNamespaceBytes = 256;
    if (space.size() > kMaxNamespaceBytes) tool["name"].expected(fmt::format("at most {} bytes", kMaxNamespaceBytes));
    for (const Field& member : tool["tools"].items()) add_tool(member, space);
  }
}

void ResponsesToolList::add_tool(const Field& tool, const std::string& space) {
  using enum ResponsesTool::Kind;
  const auto type = tool["type"].get<std::string>();
  if (type == kToolSearch && tool["execution"].value_or<std::string>("") != "client") return;
  if (type != "function" && type != "custom" && type != kToolSearch) return leave_out_built_in(tool);
  const auto description = tool["description"].value_or<std::string>("");
  if (type == kToolSearch) return keep(function_tool(type, description, tool["parameters"], false), {kSearch, type});
  const std::string name = read_tool_name(tool["name"]);
  if (type == "function") {
    return keep(function_tool(qualified(space, name), description, tool["parameters"], tool["strict"].value_or(false)),
                {kFunction, name, space});
  }
  const Field format = tool["format"];
  const bool has_grammar = read_one_of(format["type"], {"text", "grammar"}, "text") == "grammar";
  keep(custom_tool(qualified(space, name), description, has_grammar ? format : Field(nullptr, format.name())),
       {kCustom, name, space});
}

void ResponsesToolList::keep(Tool tool, ResponsesTool known_as) {
  names_[tool.name] = std::move(known_as);
  const auto [place, is_new] = places_.emplace(tool.name, tools_.size());
  (is_new ? tools_.emplace_back() : tools_[place->second]) = std::move(tool);
}

// A tool in a namespace may be chosen by its own name, if no other has that.
std::string ResponsesToolList::find_chosen(const Field& choice) const {
  std::string wanted = choice["type"].get<std::string>() == kToolSearch ? kToolSearch : function_name_of(choice);
  if (names_.contains(wanted)) return wanted;
  std::vector<std::string> matches;
  for (const auto& [function, tool] : names_) {
    if (tool.name == wanted) matches.push_back(function);
  }
  if (matches.size() == 1) return matches.front();
  reject(choice.name(), "{} names '{:.64}', which is {}", choice.name(), wanted,
         matches.empty() ? "not among the tools" : "in several namespaces; write it as NAMESPACE__NAME");
}

ToolChoice ResponsesToolList::choose(const Body& body) const {
  const Field given = body["tool_choice"];
  ToolChoice choice;
  if (!given || given.is_string()) {
    choice = choose_among(tools_, read_tool_mode(given));
  } else if (read_one_of(given["type"], {"function", "custom", kToolSearch, "allowed_tools"}) != "allowed_tools") {
    choice = choose_named(tools_, find_chosen(given));
  } else {
    std::set<std::string> allowed;
    for (const Field& tool : given["tools"].items()) {
      const auto type = tool["type"].get<std::string>();
      if (type == "function" || type == "custom" || (type == kToolSearch && names_.contains(type)))
        allowed.insert(find_chosen(tool));
    }
    choice = choose_among_allowed(tools_, read_tool_mode(given["mode"]), allowed);
  }
  body["parallel_tool_calls"].read(choice.parallel);
  return choice;
}

std::string function_name_of(const Field& tool) {
  return qualified(tool["namespace"].value_or<std::string>(""), tool["name"].get<std::string>());
}

}  // namespace outrider::server
