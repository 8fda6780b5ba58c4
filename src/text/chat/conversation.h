#pragma once

#include <string>
#include <string_view>

#include "text/chat/content_format.h"
#include "text/jinja/value.h"

namespace outrider::chat {

// What a template expects of messages.
struct MessageStyle {
  ContentFormat content_format = ContentFormat::kString;
  bool knows_developer_role = false;
  bool is_harmony = false;
};

// Checks the messages of an OpenAI request and reshapes them for a template. Throws InvalidRequest.
jinja::Items prepare_messages(const jinja::Value& messages, const MessageStyle& style);

// To continue the final message, a mark goes after its text, and the prompt is cut where the mark comes out.
// Both throw InvalidRequest. The first returns the text that the second must find in the prompt.
std::string mark_end_of_final_message(jinja::Items& messages);
std::string cut_at_mark(std::string_view prompt, std::string_view final_text);

}  // namespace outrider::chat
