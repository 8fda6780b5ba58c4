#pragma once

#include "server/chat/chat_params.h"

namespace outrider::server {

// Reads a body of Anthropic's Messages API. It need not have `max_tokens`, which counting tokens does without.
ChatParams read_messages_request(const Body& body, const Service& service);

}  // namespace outrider::server
