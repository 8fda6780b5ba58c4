#include "server/translation/chat_translation.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/parse_json.h"
#include "server/wire/field_checks.h"

namespace outrider::server {
namespace {

using Turn = ChatTranslation::Turn;

Json typed(const char* type, const char* key, Json value) {
  Json object;
  object["type"] = type;
  object[key] = std::move(value);
  return object;
}

Json single(const char* key, Json value) {
  Json object;
  object[key] = std::move(value);
  return object;
}

Json content_of(const std::vector<std::string>& texts) {
  if (texts.size() <= 1) return texts.empty() ? "" : texts.front();
  Json parts;
  for (const std::string& text : texts) parts.push_back(typed("text", "text", text));
  return parts;
}

Json message_of(const Turn& turn) {
  Json message = single("role", turn.role);
  message["content"] = content_of(turn.texts);
  if (!turn.reasoning.empty()) message["reasoning"] = turn.reasoning;
  if (turn.role == "tool") message["tool_call_id"] = turn.answered_call;
  for (const ChatTranslation::Call& call : turn.calls) {
    Json written = single("id", call.id);
    written["type"] = "function";
    written["function"]["name"] = call.name;
    written["function"]["arguments"] = call.arguments;
    message["tool_calls"].push_back(std::move(written));
  }
  return message;
}

Json tool_of(const ChatTranslation::Function& function) {
  Json written = single("name", function.name);
  if (!function.description.empty()) written["description"] = function.description;
  if (!function.parameters.empty()) written["parameters"] = parse_json(function.parameters, function.parameters_source);
  if (function.strict) written["strict"] = true;
  return typed("function", "function", std::move(written));
}

Json value_of(const ChatTranslation::Setting& setting) {
  return std::visit([](const auto& value) { return Json(value); }, setting.value);
}

Json passed_fields(const Body& body, std::span<const std::string_view> own_fields) {
  Json::object_t passed;
  for (const auto& [name, field] : body.whole().members()) {
    // Appends without searching, as the names are distinct.
    if (field && std::ranges::find(own_fields, name) == own_fields.end()) passed.emplace_back(name, *field.json());
  }
  return passed;
}

Json chat_body(const Body& body, const ChatTranslation& translation) {
  Json chat = passed_fields(body, translation.own_fields);
  const auto set = [&](const std::string& name, Json value, const std::string& source) {
    if (chat.contains(name) && chat[name] != value) reject(name, "{} conflicts with {}; leave one out", name, source);
    chat[name] = std::move(value);
  };
  Json messages = Json::array();
  for (const Turn& turn : translation.turns) messages.push_back(message_of(turn));
  set("messages", std::move(messages), translation.turns_source);
  for (const ChatTranslation::Function& function : translation.functions) chat["tools"].push_back(tool_of(function));
  if (translation.forced_function) {
    chat["tool_choice"] = typed("function", "function", single("name", *translation.forced_function));
  }
  if (const auto& schema = translation.schema) {
    Json format = typed("json_schema", "json_schema", single("schema", schema->text));
    set("response_format", std::move(format), schema->source);
  }
  for (const auto& [name, setting] : translation.settings) set(name, value_of(setting), setting.source);
  if (const Field given = body["chat_template_kwargs"]) require_object(given);
  for (const auto& [name, setting] : translation.template_variables) {
    chat["chat_template_kwargs"].emplace(name, value_of(setting));
  }
  return chat;
}

FieldNames sources_of(const ChatTranslation& translation) {
  FieldNames sources{{"messages", translation.turns_source}};
  for (const auto& [name, setting] : translation.settings) sources[name] = setting.source;
  if (translation.schema) sources["response_format"] = translation.schema->source;
  if (translation.forced_function) sources["tool_choice.function"] = "tool_choice";
  for (std::size_t i = 0; i < translation.functions.size(); ++i) {
    sources[fmt::format("tools[{}].function", i)] = translation.functions[i].source;
    sources[fmt::format("tools[{}].function.parameters", i)] = translation.functions[i].parameters_source;
  }
  return sources;
}

// The source of the field, or of the nearest one that encloses it.
std::string source_of(const std::string& field, const FieldNames& sources) {
  for (std::size_t end = field.size(); end != std::string::npos && end > 0; end = field.find_last_of(".[", end - 1)) {
    if (const auto found = sources.find(field.substr(0, end)); found != sources.end()) return found->second;
  }
  return field;
}

// Some templates refuse a system message that is not the first. Given as developer messages, such messages are merged
// into the first. That is the second choice, because each new one then changes the prompt's cached beginning.
ChatRequest read_with_late_instructions(Json chat, const Service& service) {
  try {
    return read_chat_request(Body(chat), service);
  } catch (const InvalidRequest& error) {
    if (error.field() != "messages") throw;
  }
  Json& messages = chat["messages"];
  for (auto message = messages.begin() + 1; message != messages.end(); ++message) {
    if ((*message)["role"] == "system") (*message)["role"] = "developer";
  }
  return read_chat_request(Body(std::move(chat)), service);
}

ChatRequest read_chat(const Body& body, const ChatTranslation& translation, const Service& service) {
  if (translation.turns.empty()) {
    reject(translation.turns_source, "{} must hold at least one message", translation.turns_source);
  }
  Json chat = chat_body(body, translation);
  const auto is_system = [](const Turn& turn) { return turn.role == "system"; };
  if (std::any_of(translation.turns.begin() + 1, translation.turns.end(), is_system)) {
    return read_with_late_instructions(std::move(chat), service);
  }
  return read_chat_request(Body(std::move(chat)), service);
}

void refuse_what_replies_cannot_hold(const Body& body) {
  constexpr std::string_view kReason = "this API's reply has no place for what it asks; use /v1/chat/completions";
  if (body["n"].value_or(1) != 1) refuse_unless_blank(body["n"], kReason);
  for (const char* name : {"echo", "logprobs", "prompt_logprobs", "return_token_ids", "return_drafted", "functions"}) {
    refuse_unless_blank(body[name], kReason);
  }
}

}  // namespace

ChatRequest read_translated_request(const Body& body, const ChatTranslation& translation, const Service& service) {
  refuse_what_replies_cannot_hold(body);
  FieldNames sources = sources_of(translation);
  try {
    ChatRequest chat = read_chat(body, translation, service);
    for (auto& [engine_name, name] : chat.field_names) name = source_of(name, sources);
    chat.field_names.merge(sources);
    return chat;
  } catch (const InvalidRequest& error) {
    // A field that the client did send under its chat name keeps that name.
    const std::string& field = error.field();
    if (field.find_first_of(".[") == std::string::npos && body[field]) throw;
    const std::string source = source_of(field, sources);
    std::string message = error.what();
    if (message.starts_with(field)) message.replace(0, field.size(), source);
    throw InvalidRequest(source, message);
  }
}

}  // namespace outrider::server
