#include "server/messages/messages_request.h"

#include "base/error.h"
#include "server/messages/messages_tools.h"
#include "server/wire/field_checks.h"
#include "server/wire/json_values.h"
#include "text/chat/json_value.h"

namespace outrider::server {
namespace {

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
void add_text(const Field& field, chat::Message& message) {
  auto text = field.get<std::string>();
  if (text.empty() || (message.role == "system" && text.starts_with("x-anthropic-billing-header"))) return;
  message.add_text(std::move(text));
}

// The file's own bytes tell its type.
std::string url_of_source(const Field& source) {
  if (source["type"].value_or<std::string>("") != "base64") return source["url"].value_or<std::string>("");
  return "data:;base64," + source["data"].get<std::string>();
}

// A block of the user's, or of a tool's result.
void add_part(const Field& part, bool is_from_tool, chat::Message& message) {
  const auto type = part["type"].get<std::string>();
  if (type == "text") return add_text(part["text"], message);
  if (type == "image") return message.add_image({url_of_source(part["source"]), part.name(), is_from_tool});
  if (type == "tool_reference") return add_text(part["tool_name"], message);
  if (type == "document" && part["source"]["type"].value_or<std::string>("") == "text") {
    for (const Field& text : {part["title"], part["context"], part["source"]["data"]}) {
      if (text) add_text(text, message);
    }
  } else if (type == "search_result") {
    for (const char* key : {"title", "source"}) add_text(part[key], message);
    for (const Field& block : part["content"].items()) add_text(block["text"], message);
  } else if (is_from_tool) {
    message.add_text(chat::note_on_unreadable(type));
  } else {
    const std::string field = part["type"].name();
    reject(field, "{} is '{:.64}', but this server reads only text and images; leave the block out", field, type);
  }
}

chat::Message read_tool_result(const Field& block) {
  chat::Message result{.role = "tool", .call_id = block["tool_use_id"].get<std::string>()};
  // Chat templates have no other way to say so.
  if (block["is_error"].value_or(false)) result.add_text("Error:");
  if (const Field content = block["content"]; content.is_string()) {
    add_text(content, result);
  } else if (content) {
    for (const Field& part : blocks_of(content)) add_part(part, true, result);
  }
  return result;
}

// What another server's own tools did is left out, as those tools are. So is reasoning that only it can read.
void add_assistant_block(const Field& block, chat::Message& message) {
  if (const auto type = block["type"].get<std::string>(); type.ends_with("_tool_use") || type.ends_with("_tool_result"))
    return;
  const std::string type = read_one_of(block["type"], {"text", "thinking", "redacted_thinking", "tool_use"});
  if (type == "text") {
    add_text(block["text"], message);
  } else if (type == "thinking") {
    message.add_reasoning(block["thinking"].get<std::string>());
  } else if (type == "tool_use") {
    const Field input = block["input"];
    if (input && !input.is_object() && !input.is_string()) input.expected("an object");
    message.calls.push_back(
        {block["id"].get<std::string>(), block["name"].get<std::string>(),
         input.is_object() ? chat::to_value(*input.json()) : chat::decode_arguments(input.value_or<std::string>(""))});
  }
}

// A user's tool results become messages of their own, ahead of the user's text.
void add_turn(std::string role, const Field& content, const Body& body, chat::Messages& messages,
              std::vector<Tool>& tools) {
  chat::Message message{.role = std::move(role)};
  const std::size_t messages_before = messages.size();
  if (content.is_string()) add_text(content, message);
  for (const Field& block : content.is_string() ? std::vector<Field>() : blocks_of(content)) {
    if (message.role == "assistant") {
      add_assistant_block(block, message);
    } else if (message.role == "system") {
      const bool is_text = read_one_of(block["type"], {"text", "tool_addition", "tool_removal"}) == "text";
      is_text ? add_text(block["text"], message) : apply_tool_change(block, body, tools);
    } else if (block["type"].get<std::string>() == "tool_result") {
      messages.push_back(read_tool_result(block));
    } else {
      // Clients may put a file that a tool has read after its result.
      add_part(block, messages.size() > messages_before, message);
    }
  }
  const bool is_redundant = message.texts.empty() && (message.role == "system" || messages.size() > messages_before);
  if (!is_redundant) messages.push_back(std::move(message));
}

void read_turns(const Body& body, ChatParams& params) {
  chat::Messages& messages = params.conversation.messages;
  std::vector<Tool> tools = read_messages_tools(body);
  if (const Field system = body["system"]) add_turn("system", system, body, messages, tools);
  const Field turns = body["messages"];
  if (turns.is_blank()) turns.expected("a list of at least one message");
  for (const Field& turn : turns.items()) {
    add_turn(read_one_of(turn["role"], {"user", "assistant", "system"}), turn["content"], body, messages, tools);
  }
  params.tools = read_messages_choice(body, std::move(tools));
  // A final message of the assistant's is the beginning of the reply.
  if (!messages.empty() && messages.back().role == "assistant" && messages.back().calls.empty()) {
    messages.back().texts.empty() && !messages.back().reasoning ? messages.pop_back() : continue_final_message(params);
  }
  if (messages.empty()) reject("messages", "messages must hold at least one message");
}

void read_thinking(const Body& body, const ServerOptions& server, ChatParams& params) {
  const Field thinking = body["thinking"];
  if (!thinking) return;
  const std::string type = read_one_of(thinking["type"], {"enabled", "disabled", "adaptive", "between_tools"});
  if (type == "adaptive") {
    params.expects_reasoning = true;
    return;
  }
  // Clients send between_tools to turn thinking off on the models that refuse disabled.
  if (type != "enabled" && server.anthropic_disabled_thinking_effort != "auto") {
    params.reasoning_effort = server.anthropic_disabled_thinking_effort;
    return;
  }
  params.enable_thinking = type == "enabled";
  if (type != "enabled") return;
  // It may exceed max_tokens, since with interleaved thinking it is that of a whole turn.
  const Field budget = thinking["budget_tokens"];
  if (budget.get<int>() < 0) budget.expected("at least 0");
  // Without marks of reasoning there is none to limit.
  if (server.reasoning_parser.empty() && server.reasoning_end_str.empty()) return;
  refuse_conflict(budget, body["thinking_token_budget"]);
  params.request.params.thinking_token_budget = budget.get<int>();
  params.field_names["thinking_token_budget"] = budget.name();
}

void read_output_config(const Body& body, ChatParams& params) {
  const Field config = body["output_config"];
  refuse_conflict(config["effort"], body["reasoning_effort"]);
  read_reasoning_effort(config["effort"], params);
  if (config["format"]) refuse_unless_blank(body["output_format"], "output_config.format is given too; leave one out");
  if (const Field format = config["format"] ? config["format"] : body["output_format"]) {
    read_one_of(format["type"], {"json_schema"}, "json_schema");
    require_object(format["schema"]);
    params.form = {format.name(), StructuredOutput{.source = to_json_text(format["schema"])}};
  }
  if (const Field stops = body["stop_sequences"]) {
    refuse_conflict(stops, body["stop"]);
    stops.read(params.request.params.stop);
    params.field_names["stop"] = stops.name();
  }
}

}  // namespace

ChatParams read_messages_request(const Body& body, const Service& service) {
  refuse_lacking_messages_features(body);
  refuse_what_only_chat_returns(body);
  ChatParams params = read_chat_params(body, service);
  read_turns(body, params);
  read_max_tokens(body["max_tokens"], 0, params);  // Zero only fills the prefix cache.
  read_output_config(body, params);
  read_thinking(body, service.options, params);
  return params;
}

}  // namespace outrider::server
