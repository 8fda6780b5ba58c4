#pragma once

#include "server/responses/responses_tools.h"
#include "text/chat/conversation.h"

namespace outrider::server {

// Adds one of a conversation's items to its messages, and any tools that the item loads to `tools`.
void add_item(const Field& item, chat::Messages& messages, ResponsesToolList& tools);

}  // namespace outrider::server
