#include "server/responses/responses_input.h"

#include <algorithm>
#include <array>

#include "server/wire/field_checks.h"
#include "text/chat/json_value.h"

namespace outrider::server {
namespace {

// What built-in tools did on another server. It is left out, as those tools are.
constexpr auto kBuiltInItems = std::to_array<std::string_view>(
    {"apply_patch_call", "clock_call", "code_interpreter_call", "computer_call", "file_search_call",
     "image_generation_call", "local_shell_call", "mcp_", "shell_call", "web_search_call"});

void add_texts(const Field& content, chat::Message& message) {
  if (content.is_string()) return message.add_text(content.get<std::string>());
  if (!content.is_array()) content.expected("a string or a list of parts");
  for (const Field& part : content.items()) {
    const auto given = part["type"].get<std::string>();
    if (given == "input_image") {
      const Field url = part["image_url"].is_object() ? part["image_url"]["url"] : part["image_url"];
      message.add_image({url.value_or<std::string>(""), part.name(), message.role == "tool"});
      continue;
    }
    if (message.role == "tool" && !given.ends_with("text")) {
      message.add_text(chat::note_on_unreadable(given));
      continue;
    }
    const std::string type = read_one_of(part["type"], {"input_text", "output_text", "text", "refusal", "input_image"});
    message.add_text(part[type == "refusal" ? "refusal" : "text"].get<std::string>());
  }
}

// One message of the assistant's is spread over several items: its reasoning, its text and each call.
chat::Message& assistant_message(chat::Messages& messages) {
  if (messages.empty() || messages.back().role != "assistant") messages.push_back({.role = "assistant"});
  return messages.back();
}

// As above, but text with no call ends its message.
chat::Message& unfinished_assistant_message(chat::Messages& messages) {
  const chat::Message& message = assistant_message(messages);
  if (!message.texts.empty() && message.calls.empty()) messages.push_back({.role = "assistant"});
  return messages.back();
}

void add_message(const Field& item, chat::Messages& messages) {
  const std::string role = read_one_of(item["role"], {"user", "assistant", "system", "developer"});
  add_texts(item["content"],
            role == "assistant" ? unfinished_assistant_message(messages) : messages.emplace_back(chat::Message{role}));
}

// Reasoning that is only encrypted can be read only by the server that wrote it.
void add_reasoning(const Field& item, chat::Messages& messages) {
  const std::vector<Field> parts = item[item["content"].is_blank() ? "summary" : "content"].items();
  if (parts.empty()) return;
  chat::Message& message = unfinished_assistant_message(messages);
  for (const Field& part : parts) message.add_reasoning(part["text"].get<std::string>());
}

chat::ToolCall read_call_item(const std::string& type, const Field& item) {
  const auto id = item["call_id"].get<std::string>();
  if (type == "custom_tool_call")
    return {id, function_name_of(item), chat::custom_arguments(item["input"].value_or<std::string>(""))};
  const Field arguments = item["arguments"];
  return {id, type == "function_call" ? function_name_of(item) : kToolSearch,
          arguments.is_object() ? chat::to_value(*arguments.json())
                                : chat::decode_arguments(arguments.value_or<std::string>(""))};
}

// Their definitions join the other tools', so the result need only name them.
std::string names_of_found(const Field& found) {
  ResponsesToolList tools;
  tools.add(found);
  std::vector<std::string> names;
  for (const auto& [name, tool] : tools.names()) names.push_back(name);
  return names.empty() ? "No tool was found." : "You can now call: " + chat::join_texts(names, ", ");
}

}  // namespace

void add_item(const Field& item, chat::Messages& messages, ResponsesToolList& tools) {
  const auto given_type = item["type"].value_or<std::string>("");
  if (std::ranges::any_of(kBuiltInItems, [&](std::string_view start) { return given_type.starts_with(start); })) return;
  const std::string type =
      read_one_of(item["type"],
                  {"message", "reasoning", "function_call", "function_call_output", "custom_tool_call",
                   "custom_tool_call_output", "tool_search_call", "tool_search_output", "additional_tools"},
                  "message");
  if (type == "message") return add_message(item, messages);
  if (type == "reasoning") return add_reasoning(item, messages);
  if (type == "tool_search_output" || type == "additional_tools") tools.add(item["tools"]);
  // A search that another server ran has no id.
  if (type == "additional_tools" || (type.starts_with(kToolSearch) && !item["call_id"])) return;
  if (type.ends_with("_call")) return assistant_message(messages).calls.push_back(read_call_item(type, item));
  chat::Message& result =
      messages.emplace_back(chat::Message{.role = "tool", .call_id = item["call_id"].value_or<std::string>("")});
  type == "tool_search_output" ? result.add_text(names_of_found(item["tools"])) : add_texts(item["output"], result);
}

}  // namespace outrider::server
