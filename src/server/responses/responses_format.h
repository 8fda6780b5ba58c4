#pragma once

#include <memory>

#include "server/openai/openai_format.h"
#include "server/responses/responses_request.h"

namespace outrider::server {

// Writes the reply to `body` as OpenAI's Responses API does.
std::unique_ptr<ReplyFormat> make_responses_format(const Body& body, const ResponsesRequest& request,
                                                   ReplyOptions options);

}  // namespace outrider::server
