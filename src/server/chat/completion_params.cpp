#include "server/chat/completion_params.h"

#include "base/error.h"
#include "server/wire/field_checks.h"
#include "text/chat/json_value.h"
#include "text/chat/openai_messages.h"

namespace outrider::server {
namespace {

bool equals(const Field& field, std::string_view text) { return field.is_string() && field.get<std::string>() == text; }

void refuse_legacy_fields(const Body& body) {
  if (!body["functions"].is_blank()) reject("functions", "functions is not supported; send them as tools");
  const Field call = body["function_call"];
  if (call && !equals(call, "none") && !equals(call, "auto")) {
    reject("function_call", "function_call is not supported; use tool_choice");
  }
}

// Of {"type": TYPE, TYPE: {"name": ...}}.
std::string name_of_chat_tool(const Field& tool) {
  return read_tool_name(tool[read_one_of(tool["type"], {"function", "custom"}, "function")]["name"]);
}

std::vector<Tool> read_chat_tools(const Field& list) {
  std::vector<Tool> tools;
  for (const Field& item : list.items()) {
    const auto type = item["type"].value_or<std::string>("function");
    if (type == "function") {
      const Field function = item["function"];
      tools.push_back(
          function_tool(name_of_chat_tool(item), "", function["parameters"], function["strict"].value_or(false)));
      tools.back().definition = chat::to_value(*item.json());  // As Transformers would get it.
    } else if (type == "custom") {
      const Field custom = item["custom"];
      const bool has_grammar = read_one_of(custom["format"]["type"], {"text", "grammar"}, "text") == "grammar";
      const Field grammar = custom["format"]["grammar"];
      if (has_grammar) require_object(grammar);
      tools.push_back(custom_tool(name_of_chat_tool(item), custom["description"].value_or<std::string>(""), grammar));
    } else {
      leave_out_built_in(item);
    }
  }
  return tools;
}

ToolChoice read_chat_choice(const Field& choice, std::vector<Tool> tools) {
  if (!choice || choice.is_string()) return choose_among(std::move(tools), read_tool_mode(choice));
  if (!equals(choice["type"], "allowed_tools")) return choose_named(std::move(tools), name_of_chat_tool(choice));
  std::set<std::string> allowed;
  for (const Field& tool : choice["allowed_tools"]["tools"].items()) allowed.insert(name_of_chat_tool(tool));
  return choose_among_allowed(std::move(tools), read_tool_mode(choice["allowed_tools"]["mode"]), allowed);
}

std::optional<int> read_logprobs(const Body& body) {
  const int alternatives = body["top_logprobs"].value_or(0);
  if (body["logprobs"].value_or(false)) return alternatives;
  if (alternatives != 0) reject("top_logprobs", "top_logprobs needs logprobs to be true");
  return std::nullopt;
}

}  // namespace

ChatParams read_chat_completion(const Body& body, const Field& messages, const Service& service) {
  ChatParams params = read_chat_params(body, service);
  refuse_legacy_fields(body);
  params.tools = read_chat_choice(body["tool_choice"], read_chat_tools(body["tools"]));
  body["parallel_tool_calls"].read(params.tools.parallel);
  read_max_tokens(body[body["max_completion_tokens"] ? "max_completion_tokens" : "max_tokens"], 1, params);
  params.request.params.logprobs = read_logprobs(body);
  if (list_of_objects(messages) == nullptr) messages.expected("a list of at least one message");
  params.conversation.messages = chat::read_messages(messages.json(), messages.name());
  return params;
}

}  // namespace outrider::server
