#pragma once

#include <memory>

#include "server/chat/chat_request.h"
#include "server/openai/openai_format.h"

namespace outrider::server {

// Writes a reply as Anthropic's Messages API does.
std::unique_ptr<ReplyFormat> make_messages_format(const ChatRequest& chat, ReplyOptions options);

// The error in that API's shape.
http::Response messages_refusal(const ApiError& error);

}  // namespace outrider::server
