#pragma once

#include <string>
#include <string_view>

#include "text/chat/content_format.h"
#include "text/chat/conversation.h"

namespace outrider::chat {

// The `messages` that a template sees.
jinja::Value message_values(const Messages& messages, ContentFormat format);

// To continue the final message, a mark goes after its text, and the prompt is cut where the mark comes out. The first
// returns the text that the second must find in the prompt, or else it throws InvalidRequest.
std::string mark_end_of_final_message(Messages& messages);
std::string cut_at_mark(std::string_view prompt, std::string_view final_text);

}  // namespace outrider::chat
