#pragma once

#include "text/chat/content_format.h"
#include "text/jinja/value.h"

namespace outrider::chat {

// What a template expects of messages.
struct MessageStyle {
  ContentFormat content_format = ContentFormat::kString;
  bool knows_developer_role = false;
};

// Checks the messages of an OpenAI request and reshapes them for a template. Throws InvalidRequest.
jinja::Items prepare_messages(const jinja::Value& messages, const MessageStyle& style);

// To continue the final message, a mark goes after its text, and the prompt is cut where the mark comes out.
// Both throw InvalidRequest.
void mark_end_of_final_message(jinja::Items& messages);
std::string cut_at_mark(std::string_view prompt);

}  // namespace outrider::chat
