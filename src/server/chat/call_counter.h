#pragma once

#include <string_view>

#include "server/chat/chat_request.h"

namespace outrider::server {

// Has each reply that is searched for tool calls counted when it ends. `api` is a literal, for the label request_type.
void count_parsed_calls(ChatRequest& chat, const Body& body, std::string_view api, Metrics& metrics);

}  // namespace outrider::server
