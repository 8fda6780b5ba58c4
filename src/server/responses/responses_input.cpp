#include "server/responses/responses_input.h"

#include "server/responses/responses_tools.h"
#include "server/wire/field_checks.h"
#include "server/wire/json_values.h"

namespace outrider::server {
namespace {

using Turn = ChatTranslation::Turn;

void add_texts(const Field& content, Turn& turn) {
  if (content.is_string()) return turn.texts.push_back(content.get<std::string>());
  if (!content.is_array()) content.expected("a string or a list of parts");
  for (const Field& part : content.items()) {
    const std::string type = read_one_of(part["type"], {"input_text", "output_text", "text", "refusal"});
    turn.texts.push_back(part[type == "refusal" ? "refusal" : "text"].get<std::string>());
  }
}

// One turn of the assistant's is spread over several items: its reasoning, its message and each call.
Turn& assistant_turn(std::vector<Turn>& turns) {
  if (turns.empty() || turns.back().role != "assistant") turns.push_back({.role = "assistant"});
  return turns.back();
}

// As above, but a message with no call ends its turn.
Turn& unfinished_assistant_turn(std::vector<Turn>& turns) {
  const Turn& turn = assistant_turn(turns);
  if (!turn.texts.empty() && turn.calls.empty()) turns.push_back({.role = "assistant"});
  return turns.back();
}

void add_message(const Field& item, std::vector<Turn>& turns) {
  const std::string role = read_one_of(item["role"], {"user", "assistant", "system", "developer"});
  add_texts(item["content"],
            role == "assistant" ? unfinished_assistant_turn(turns) : turns.emplace_back(Turn{.role = role}));
}

void add_reasoning(const Field& item, Turn& turn) {
  const Field content = item["content"];
  if (content.is_blank()) {
    refuse_unless_blank(item["encrypted_content"], "only the server that wrote it can read it; leave the item out");
  }
  for (const Field& part : (content.is_blank() ? item["summary"] : content).items()) {
    turn.reasoning += part["text"].get<std::string>();
  }
}

std::string read_arguments(const Field& field) {
  auto arguments = field.get<std::string>();
  if (!arguments.empty() && !parse_object(arguments)) field.expected("the text of a whole JSON object");
  return arguments;
}

void add_item(const Field& item, std::vector<Turn>& turns) {
  const std::string type = read_one_of(
      item["type"],
      {"message", "reasoning", "function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output"},
      "message");
  if (type == "message") return add_message(item, turns);
  if (type == "reasoning") return add_reasoning(item, unfinished_assistant_turn(turns));
  const auto call_id = item["call_id"].get<std::string>();
  if (type.ends_with("_output")) {
    return add_texts(item["output"], turns.emplace_back(Turn{.role = "tool", .answered_call = call_id}));
  }
  std::string arguments = type == "function_call" ? read_arguments(item["arguments"])
                                                  : arguments_of_custom_input(item["input"].get<std::string>());
  assistant_turn(turns).calls.push_back({call_id, function_name_of(item), std::move(arguments)});
}

bool is_unfinished(const Field& item) {
  const auto status = item["status"].value_or<std::string>("");
  return status == "in_progress" || status == "incomplete";
}

}  // namespace

void translate_responses_input(const Body& body, ChatTranslation& chat) {
  if (const auto instructions = body["instructions"].value_or<std::string>(""); !instructions.empty()) {
    chat.turns.push_back({.role = "system", .texts = {instructions}});
  }
  const Field input = body["input"];
  if (input.is_string()) return chat.turns.push_back({.role = "user", .texts = {input.get<std::string>()}});
  if (!input.is_array()) input.expected("a string or a list of items");
  const std::vector<Field> items = input.items();
  for (const Field& item : items) add_item(item, chat.turns);
  if (items.empty() || !is_unfinished(items.back())) return;
  if (const Turn& last = chat.turns.back(); last.role == "assistant" && last.calls.empty()) {
    chat.settings["continue_final_message"] = {true, items.back().name()};
  }
}

}  // namespace outrider::server
