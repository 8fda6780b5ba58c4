#pragma once

#include <functional>
#include <memory>
#include <string>

#include "server/chat/chat_request.h"
#include "server/openai/openai_format.h"
#include "server/responses/response_store.h"
#include "server/responses/responses_tools.h"

namespace outrider::server {

struct ResponsesWriter {
  std::unique_ptr<ReplyFormat> format;
  std::string in_progress;  // The response before it has any output.
};

// Writes the reply to `body` as OpenAI's Responses API does. `store`, unless it is null, gets the response before the
// client can see its end.
ResponsesWriter make_responses_format(const Body& body, const ChatRequest& chat, ResponsesTools tools,
                                      ReplyOptions options, std::function<void(EndedResponse)> store);

http::Response responses_refusal(const ApiError& error);

}  // namespace outrider::server
