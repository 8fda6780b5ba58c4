#include "server/messages/messages_request.h"

#include <array>

#include "base/error.h"
#include "server/messages/messages_tools.h"
#include "server/translation/chat_translation.h"
#include "server/wire/field_checks.h"
#include "server/wire/json_values.h"

namespace outrider::server {
namespace {

using Turn = ChatTranslation::Turn;

constexpr auto kMessagesFields =
    std::to_array<std::string_view>({"messages", "system", "stop_sequences", "tools", "tool_choice", "thinking",
                                     "output_config", "output_format", "metadata", "service_tier"});

void refuse_lacking_messages_features(const Body& body) {
  for (const char* name : {"container", "mcp_servers"}) {
    refuse_unless_blank(body[name], "this server runs no tools itself");
  }
  for (const char* name : {"thread", "resumption", "compaction"}) {
    refuse_unless_blank(body[name], "this server keeps no conversations; send all of the messages each time");
  }
  for (const Field& edit : body["context_management"]["edits"].items()) {
    const Field keep = edit["keep"];
    const bool keeps_all = (keep.is_object() ? keep["type"] : keep).value_or<std::string>("") == "all";
    if (!keeps_all) refuse_unless_blank(edit, "this server does not edit conversations; shorten the messages instead");
  }
  refuse_unless_blank(body["logprob_token_ids"], "this API's reply has no log-probabilities");
}

std::vector<Field> blocks_of(const Field& content) {
  if (!content.is_array()) content.expected("a string or a list of blocks");
  return content.items();
}

// Claude Code sends its billing header as a block. It differs in every request, and would defeat the prefix cache.
void add_text(const Field& field, Turn& turn) {
  auto text = field.get<std::string>();
  if (text.empty() || (turn.role == "system" && text.starts_with("x-anthropic-billing-header"))) return;
  turn.texts.push_back(std::move(text));
}

Turn read_tool_result(const Field& block) {
  Turn turn{.role = "tool", .answered_call = block["tool_use_id"].get<std::string>()};
  // Chat templates have no other way to say so.
  if (block["is_error"].value_or(false)) turn.texts.emplace_back("Error:");
  if (const Field content = block["content"]; content.is_string()) {
    add_text(content, turn);
  } else if (content) {
    for (const Field& part : blocks_of(content)) {
      add_text(part[read_one_of(part["type"], {"text", "tool_reference"}) == "text" ? "text" : "tool_name"], turn);
    }
  }
  return turn;
}

void add_assistant_block(const Field& block, Turn& turn) {
  const std::string type = read_one_of(block["type"], {"text", "thinking", "redacted_thinking", "tool_use"});
  if (type == "text") {
    add_text(block["text"], turn);
  } else if (type == "thinking") {
    turn.reasoning += block["thinking"].get<std::string>();
  } else if (type == "tool_use") {
    require_object(block["input"]);
    turn.calls.push_back(
        {block["id"].get<std::string>(), block["name"].get<std::string>(), to_json_text(block["input"])});
  }
}

// A user's tool results become turns of their own, ahead of the user's text.
void add_message(std::string role, const Field& content, const Body& body, ChatTranslation& chat) {
  Turn turn{.role = std::move(role)};
  const std::size_t turns_before = chat.turns.size();
  if (content.is_string()) add_text(content, turn);
  for (const Field& block : content.is_string() ? std::vector<Field>() : blocks_of(content)) {
    if (turn.role == "assistant") {
      add_assistant_block(block, turn);
      continue;
    }
    const std::string type = turn.role == "user"
                                 ? read_one_of(block["type"], {"text", "tool_result"})
                                 : read_one_of(block["type"], {"text", "tool_addition", "tool_removal"});
    if (type == "text") {
      add_text(block["text"], turn);
    } else if (type == "tool_result") {
      chat.turns.push_back(read_tool_result(block));
    } else {
      apply_tool_change(block, body, chat);
    }
  }
  const bool is_redundant = turn.texts.empty() && (turn.role == "system" || chat.turns.size() > turns_before);
  if (!is_redundant) chat.turns.push_back(std::move(turn));
}

void translate_conversation(const Body& body, ChatTranslation& chat) {
  if (const Field system = body["system"]) add_message("system", system, body, chat);
  const Field messages = body["messages"];
  if (messages.is_blank()) messages.expected("a list of at least one message");
  for (const Field& message : messages.items()) {
    add_message(read_one_of(message["role"], {"user", "assistant", "system"}), message["content"], body, chat);
  }
  // A final message of the assistant's is the beginning of the reply.
  if (chat.turns.empty() || chat.turns.back().role != "assistant" || !chat.turns.back().calls.empty()) return;
  if (chat.turns.back().texts.empty() && chat.turns.back().reasoning.empty()) return chat.turns.pop_back();
  chat.settings["continue_final_message"] = {true, messages.name()};
}

void translate_thinking(const Body& body, const std::string& effort_when_disabled, ChatTranslation& chat) {
  const Field thinking = body["thinking"];
  if (!thinking) return;
  const std::string type = read_one_of(thinking["type"], {"enabled", "disabled", "adaptive"});
  if (type == "adaptive") return;
  if (type == "disabled" && effort_when_disabled != "auto") {
    chat.settings["reasoning_effort"] = {effort_when_disabled, thinking.name()};
    return;
  }
  chat.template_variables["enable_thinking"] = {type == "enabled", thinking.name()};
  if (type == "disabled") return;
  const Field budget = thinking["budget_tokens"];
  const int tokens = budget.get<int>();
  const std::optional<int> max_tokens = body["max_tokens"].optional<int>();
  if (tokens < 0 || (max_tokens && tokens >= *max_tokens)) budget.expected("at least 0 and less than max_tokens");
  chat.settings["thinking_token_budget"] = {tokens, budget.name()};
}

void translate_output(const Body& body, ChatTranslation& chat) {
  const Field config = body["output_config"];
  if (const Field effort = config["effort"]) {
    chat.settings["reasoning_effort"] = {effort.get<std::string>(), effort.name()};
  }
  if (config["format"]) refuse_unless_blank(body["output_format"], "output_config.format is given too; leave one out");
  if (const Field format = config["format"] ? config["format"] : body["output_format"]) {
    read_one_of(format["type"], {"json_schema"}, "json_schema");
    require_object(format["schema"]);
    chat.schema = {to_json_text(format["schema"]), format.name()};
  }
  if (const Field stops = body["stop_sequences"]) {
    chat.settings["stop"] = {stops.get<std::vector<std::string>>(), stops.name()};
  }
}

}  // namespace

ChatRequest read_messages_request(const Body& body, const Service& service) {
  refuse_lacking_messages_features(body);
  ChatTranslation chat{.own_fields = kMessagesFields, .turns_source = "messages"};
  translate_messages_tools(body, chat);
  translate_conversation(body, chat);
  translate_output(body, chat);
  translate_thinking(body, service.options.anthropic_disabled_thinking_effort, chat);
  return read_translated_request(body, chat, service);
}

}  // namespace outrider::server
