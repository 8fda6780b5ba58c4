#include "text/chat/message_values.h"

#include "base/error.h"
#include "text/chat/image_marks.h"
#include "text/chat/json_value.h"
#include "text/jinja/strings.h"

namespace outrider::chat {
namespace {

using jinja::Dict;
using jinja::Items;
using jinja::Value;

// The space shows whether the template trims the message.
constexpr std::string_view kEndMark = "CONTINUE_FINAL_MESSAGE_TAG ";

Value content_value(const Message& message, ContentFormat format) {
  // Templates that take either shape elsewhere often print a tool's result as it is.
  const bool keeps_parts = format == ContentFormat::kEither && message.has_parts && message.role != "tool";
  if (!keeps_parts && format != ContentFormat::kParts) return message.text();
  Items parts;
  for (const std::string& text : message.texts) {
    // The template writes its own placeholder, and the mark follows that.
    if (is_image_mark(text)) parts.push_back(object_of({{"type", "image"}}));
    parts.push_back(object_of({{"type", "text"}, {"text", text}}));
  }
  return Value::list(std::move(parts));
}

Value call_value(const ToolCall& call) {
  const Value function = member(call.given, "function");
  if (function.is_none()) {
    const Value called = object_of({{"name", call.name}, {"arguments", call.arguments}});
    return object_of({{"id", call.id}, {"type", "function"}, {"function", called}});
  }
  const Value value = with_member(call.given, "function", with_member(function, "arguments", call.arguments));
  return call.id.empty() ? value : with_member(value, "id", call.id);
}

Value message_value(const Message& message, ContentFormat format) {
  Dict value;
  if (message.given.is_dict()) {
    for (const auto& [key, given] : message.given.dict()) {
      // Templates ask whether a key is present, and clients send null or [] for what is absent.
      if (!given.is_none() && (key.string() != "tool_calls" || !message.calls.empty())) value.set(key, given);
    }
  }
  value.set("role", message.role);
  value.set("content", content_value(message, format));
  if (message.reasoning) {
    const Value reasoning = *message.reasoning;
    for (const char* key : kReasoningKeys) value.set(key, reasoning);
  }
  if (!message.call_id.empty()) value.set("tool_call_id", message.call_id);
  Items calls;
  for (const ToolCall& call : message.calls) calls.push_back(call_value(call));
  if (!calls.empty()) value.set("tool_calls", Value::list(std::move(calls)));
  return value;
}

}  // namespace

Value message_values(const Messages& messages, ContentFormat format) {
  Items values;
  for (const Message& message : messages) values.push_back(message_value(message, format));
  return Value::list(std::move(values));
}

std::string mark_end_of_final_message(Messages& messages) {
  std::vector<std::string>& texts = messages.back().texts;
  if (texts.empty()) texts.emplace_back();
  std::string final_text = texts.back();
  texts.back() += kEndMark;
  return final_text;
}

std::string cut_at_mark(std::string_view prompt, std::string_view final_text) {
  const std::size_t mark = prompt.rfind(jinja::strip(kEndMark));
  if (mark == jinja::kNotFound || jinja::find_first(prompt, jinja::strip(final_text)) == jinja::kNotFound) {
    reject("continue_final_message",
           "continue_final_message is set, but the chat template drops or alters the final message");
  }
  const std::string_view before = prompt.substr(0, mark);
  return std::string(prompt.substr(mark).starts_with(kEndMark) ? before : jinja::strip(before, jinja::Side::kRight));
}

}  // namespace outrider::chat
