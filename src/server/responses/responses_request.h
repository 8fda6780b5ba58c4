#pragma once

#include "server/chat/chat_params.h"
#include "server/responses/response_store.h"
#include "server/responses/responses_tools.h"

namespace outrider::server {

struct ResponsesRequest {
  ChatParams params;
  ResponsesTools tools;
  ItemHistory earlier;  // The items of the response that it follows.
  std::string input;    // Its own, as a JSON list without references.
};

// Reads a body of OpenAI's Responses API.
ResponsesRequest read_responses_request(const Body& body, const Call& call, const Service& service);
// The size of the stored items that its body names.
std::size_t referred_bytes(const Service& service, const Call& call);

}  // namespace outrider::server
