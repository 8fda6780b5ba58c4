#pragma once

#include "server/chat/chat_request.h"
#include "server/responses/responses_tools.h"

namespace outrider::server {

struct ResponsesRequest {
  ChatRequest chat;
  ResponsesTools tools;
};

// Reads a body of OpenAI's Responses API.
ResponsesRequest read_responses_request(const Body& body, const Service& service);

}  // namespace outrider::server
