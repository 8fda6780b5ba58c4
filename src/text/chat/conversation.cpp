#include "text/chat/conversation.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "text/chat/harmony_input.h"
#include "text/chat/json_value.h"
#include "text/jinja/strings.h"

namespace outrider::chat {
namespace {

using jinja::Dict;
using jinja::Items;
using jinja::Value;

// The space shows whether the template trims the message.
constexpr std::string_view kEndMark = "CONTINUE_FINAL_MESSAGE_TAG ";

void require(bool holds, const std::string& field, std::string_view wanted) {
  if (!holds) reject(field, "{} must be {}", field, wanted);
}

Value string_member(const Value& object, std::string_view key, const std::string& field) {
  Value value = member(object, key);
  require(value.is_string(), fmt::format("{}.{}", field, key), "a string");
  return value;
}

Value text_of_part(const Value& part, const std::string& field) {
  if (part.is_string()) return part;
  require(part.is_dict(), field, "a string or an object");
  // vLLM's short form of a media part has no type.
  for (const char* key : {"image_url", "image_embeds", "audio_url", "input_audio", "video_url"}) {
    if (member(part, "type").is_none() && !member(part, key).is_none())
      return text_of_part(with_member(part, "type", key), field);
  }
  const std::string type = string_member(part, "type", field).string();
  if (type == "text" || type == "input_text" || type == "output_text") return string_member(part, "text", field);
  if (type == "refusal" || type == "thinking") return string_member(part, type, field);
  reject(field, "{} has the type '{}', but only text is supported; leave the part out", field, type);
}

Items texts_of(const Value& content, const std::string& field) {
  if (content.is_none()) return {};
  if (content.is_string()) return {content};
  require(content.is_list(), field, "a string, an array of parts or null");
  Items texts;
  for (const Value& part : content.items())
    texts.push_back(text_of_part(part, fmt::format("{}[{}]", field, texts.size())));
  return texts;
}

Value join(const Items& texts, std::string_view separator) {
  if (texts.size() == 1) return texts[0];
  std::string joined;
  for (const Value& text : texts) {
    if (text.string().empty()) continue;
    joined.append(joined.empty() ? "" : separator).append(text.string());
  }
  return joined;
}

Value shape_content(const Items& texts, bool as_parts) {
  if (!as_parts) return join(texts, "\n");
  Items parts;
  for (const Value& text : texts) {
    Dict part;
    part.set("type", "text");
    part.set("text", text);
    parts.emplace_back(std::move(part));
  }
  return Value::list(std::move(parts));
}

// The API sends arguments as JSON text, and templates expect the object.
Value decode_arguments(const Value& arguments, const std::string& field) {
  if (arguments.is_dict() || arguments.is_list()) return arguments;
  require(arguments.is_string() || arguments.is_none(), field, "a string of JSON or an object");
  if (arguments.is_none() || jinja::strip(arguments.string()).empty()) return Dict();
  try {
    const Value decoded = parse_value(arguments.string(), field);
    return decoded.is_none() ? Value(Dict()) : decoded;
  } catch (const Error& error) {
    reject(field, "{}", error.what());
  }
}

Value prepare_tool_calls(const Value& calls, const std::string& field) {
  require(calls.is_list(), field, "an array");
  Items prepared;
  for (const Value& call : calls.items()) {
    const std::string place = fmt::format("{}[{}]", field, prepared.size());
    require(call.is_dict(), place, "an object");
    const Value function = member(call, "function");
    require(function.is_dict(), place + ".function", "an object");
    string_member(function, "name", place + ".function");
    Value arguments = decode_arguments(member(function, "arguments"), place + ".function.arguments");
    prepared.push_back(with_member(call, "function", with_member(function, "arguments", std::move(arguments))));
  }
  return Value::list(std::move(prepared));
}

// Clients and templates disagree on what an earlier turn's reasoning is called.
void share_reasoning(Dict& message) {
  constexpr std::array kNames = {"reasoning_content", "thinking", "reasoning"};
  const auto is_given = [&](const char* name) { return message.find_name(name) != nullptr; };
  const auto given = std::ranges::find_if(kNames, is_given);
  if (given == kNames.end()) return;
  const Value reasoning = *message.find_name(*given);
  for (const char* name : kNames) {
    if (!is_given(name)) message.set(name, reasoning);
  }
}

Value prepare_message(const Value& message, const std::string& field, ContentFormat format) {
  require(message.is_dict(), field, "an object");
  const Value role = string_member(message, "role", field);
  Dict prepared;
  for (const auto& [key, value] : message.dict()) {
    // Templates ask whether a key is present, and clients send null or [] for what is absent.
    const bool is_calls = key.string() == "tool_calls";
    if (value.is_none() || (is_calls && value.is_list() && !value.truthy())) continue;
    prepared.set(key, is_calls ? prepare_tool_calls(value, field + ".tool_calls") : value);
  }
  const Value content = member(message, "content");
  // Templates that take either shape elsewhere often print a tool's result as it is.
  const bool keeps_parts = format == ContentFormat::kEither && content.is_list() && role.string() != "tool";
  prepared.set("content",
               shape_content(texts_of(content, field + ".content"), keeps_parts || format == ContentFormat::kParts));
  share_reasoning(prepared);
  return prepared;
}

bool has_role(const Value& message, std::string_view role) { return member(message, "role").string() == role; }

bool is_instruction(const Value& message) { return has_role(message, "system") || has_role(message, "developer"); }

// A template that predates the developer role gets all instructions as one leading system message. So does Harmony's,
// which would drop any but the first.
Items merge_instructions(const Items& messages, ContentFormat format) {
  Items instructions;
  Items merged(1);
  for (const Value& message : messages) {
    if (is_instruction(message)) {
      instructions.push_back(join(texts_of(member(message, "content"), "messages"), "\n"));
    } else {
      merged.push_back(message);
    }
  }
  Dict system;
  system.set("role", "system");
  system.set("content", shape_content({join(instructions, "\n\n")}, format == ContentFormat::kParts));
  merged[0] = std::move(system);
  return merged;
}

Value with_end_mark(const Value& object, const char* key) {
  return with_member(object, key, member(object, key).string() + std::string(kEndMark));
}

}  // namespace

Items prepare_messages(const Value& messages, const MessageStyle& style) {
  require(messages.is_list() && messages.truthy(), "messages", "an array of at least one message");
  Items prepared;
  for (const Value& message : messages.items()) {
    prepared.push_back(prepare_message(message, fmt::format("messages[{}]", prepared.size()), style.content_format));
  }
  const auto is_developer = [](const Value& message) { return has_role(message, "developer"); };
  if ((!style.knows_developer_role && std::ranges::any_of(prepared, is_developer)) ||
      (style.is_harmony && std::any_of(prepared.begin() + 1, prepared.end(), is_instruction))) {
    prepared = merge_instructions(prepared, style.content_format);
  }
  if (style.is_harmony) return fit_harmony_messages(std::move(prepared));
  return prepared;
}

std::string mark_end_of_final_message(Items& messages) {
  Value& message = messages.back();
  const Value content = member(message, "content");
  if (content.is_string()) {
    message = with_end_mark(message, "content");
    return content.string();
  }
  Items parts = content.items();
  if (parts.empty())
    reject("continue_final_message", "continue_final_message is set, but the final message has no text");
  parts.back() = with_end_mark(parts.back(), "text");
  message = with_member(message, "content", Value::list(std::move(parts)));
  return member(content.items().back(), "text").string();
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
