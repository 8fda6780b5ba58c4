#pragma once

#include <span>
#include <string>
#include <string_view>

#include "text/chat/conversation.h"

// Tools, calls and results as plain text, for a template that has no place for them. `call_template` is a
// Conversation's.
namespace outrider::chat {

// Instructions that offer the tools, and show how to call one.
std::string tool_preamble(const jinja::Items& tools, std::string_view call_template);
std::string calls_as_text(std::span<const ToolCall> calls, std::string_view call_template);
std::string result_as_text(const Message& result);

}  // namespace outrider::chat
