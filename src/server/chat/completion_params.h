#pragma once

#include "server/chat/chat_params.h"

namespace outrider::server {

// Reads a chat completion's body. `messages` is its field of that name, or one of a batch's conversations.
ChatParams read_chat_completion(const Body& body, const Field& messages, const Service& service);

}  // namespace outrider::server
