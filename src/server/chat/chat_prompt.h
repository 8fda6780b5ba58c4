#pragma once

#include <vector>

#include "server/chat/chat_params.h"

namespace outrider::server {

// What the chat template makes of the conversation, which it takes out of `params`.
chat::Prompt render_chat_prompt(ChatParams& params, const Body& body, const ServerOptions& server);

// Its tokens, however many, for the routes that only count or show them.
std::vector<TokenId> tokenize_chat(ChatParams params, const Body& body, const ServerOptions& server);

}  // namespace outrider::server
