#include "text/chat/openai_messages.h"

#include "base/error.h"
#include "text/chat/json_value.h"
#include "text/jinja/printing.h"

namespace outrider::chat {
namespace {

using jinja::Value;

void require(bool holds, const std::string& field, std::string_view wanted) {
  if (!holds) reject(field, "{} must be {}", field, wanted);
}

std::string string_member(const Value& object, std::string_view key, const std::string& field) {
  const Value value = member(object, key);
  if (!value.is_string()) require(false, fmt::format("{}.{}", field, key), "a string");
  return value.string();
}

// Transformers has the type "image", and a URL under one of several keys, or none.
std::string url_of_image(const Value& part, const std::string& field) {
  if (const Value nested = member(part, "image_url"); nested.is_dict())
    return string_member(nested, "url", field + ".image_url");
  for (const char* key : {"image_url", "url", "image"}) {
    if (!member(part, key).is_none()) return string_member(part, key, field);
  }
  return "";
}

void add_part(const Value& part, const std::string& field, Message& message) {
  if (part.is_string()) return message.add_text(part.string());
  require(part.is_dict(), field, "a string or an object");
  // vLLM's short form of a media part has no type.
  for (const char* key : {"image_url", "image_embeds", "audio_url", "input_audio", "video_url"}) {
    if (member(part, "type").is_none() && !member(part, key).is_none())
      return add_part(with_member(part, "type", key), field, message);
  }
  const std::string type = string_member(part, "type", field);
  const bool is_result = message.role == "tool";
  if (type == "image_url" || type == "input_image" || type == "image")
    return message.add_image({url_of_image(part, field), field, is_result});
  if (type == "text" || type == "input_text" || type == "output_text")
    return message.add_text(string_member(part, "text", field));
  if (type == "refusal" || type == "thinking") return message.add_text(string_member(part, type, field));
  if (is_result) return message.add_text(note_on_unreadable(type));
  reject(field, "{} has the type '{:.64}', but only text and images are supported; leave the part out", field, type);
}

void add_content(const Value& content, const std::string& field, Message& message) {
  if (content.is_none()) return;
  if (content.is_string()) return message.add_text(content.string());
  require(content.is_list(), field, "a string, an array of parts or null");
  for (const Value& part : content.items()) add_part(part, fmt::format("{}[{}]", field, message.texts.size()), message);
}

// The API has them as JSON text, and Transformers as the object.
Value arguments_of(const Value& arguments, const std::string& field) {
  if (arguments.is_dict()) return arguments;
  require(arguments.is_string() || arguments.is_list() || arguments.is_none(), field, "a string of JSON or an object");
  return decode_arguments(arguments.is_string() ? arguments.string() : jinja::to_json(arguments, {}));
}

ToolCall read_call(const Value& call, const std::string& field) {
  require(call.is_dict(), field, "an object");
  const std::string id(text_at(call, "id"));
  if (const Value custom = member(call, "custom"); custom.is_dict()) {
    const std::string place = field + ".custom";
    return {id, string_member(custom, "name", place), custom_arguments(string_member(custom, "input", place))};
  }
  const Value function = member(call, "function");
  const std::string place = field + ".function";
  require(function.is_dict(), place, "an object");
  return {id, string_member(function, "name", place), arguments_of(member(function, "arguments"), place + ".arguments"),
          call};
}

Message read_message(const Value& given, const std::string& field) {
  require(given.is_dict(), field, "an object");
  const Value content = member(given, "content");
  Message message{.role = string_member(given, "role", field),
                  .has_parts = content.is_list(),
                  .call_id = std::string(text_at(given, "tool_call_id")),
                  .given = given};
  add_content(content, field + ".content", message);
  for (const char* name : kReasoningKeys) {
    const Value reasoning = member(given, name);
    if (reasoning.is_string() && (!message.reasoning || message.reasoning->empty()))
      message.reasoning = reasoning.string();
  }
  if (const Value calls = member(given, "tool_calls"); !calls.is_none()) {
    require(calls.is_list(), field + ".tool_calls", "an array");
    for (const Value& call : calls.items())
      message.calls.push_back(read_call(call, fmt::format("{}.tool_calls[{}]", field, message.calls.size())));
  }
  return message;
}

}  // namespace

Messages read_messages(const Json* messages, const std::string& field) {
  const Value list = messages != nullptr ? to_value(*messages) : Value();
  require(list.is_list() && list.truthy(), field, "an array of at least one message");
  Messages read;
  for (const Value& message : list.items())
    read.push_back(read_message(message, fmt::format("{}[{}]", field, read.size())));
  return read;
}

jinja::Items read_objects(const Json* list, const std::string& field) {
  const Value objects = list != nullptr ? to_value(*list) : Value();
  if (objects.is_none()) return {};
  require(objects.is_list(), field, "an array");
  for (std::size_t i = 0; i < objects.length(); ++i) {
    if (!objects.items()[i].is_dict()) require(false, fmt::format("{}[{}]", field, i), "an object");
  }
  return objects.items();
}

Conversation read_conversation(const ChatInput& input) {
  return {.messages = read_messages(input.messages),
          .tools = read_objects(input.tools, "tools"),
          .documents = read_objects(input.documents, "documents"),
          .variables = input.kwargs != nullptr ? to_value(*input.kwargs) : Value(),
          .add_generation_prompt = input.add_generation_prompt,
          .continue_final_message = input.continue_final_message,
          .template_source = input.template_source,
          .content_format = input.content_format,
          .call_template = input.call_template};
}

}  // namespace outrider::chat
