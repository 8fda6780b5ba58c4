#pragma once

#include <vector>

#include "server/chat/chat_params.h"
#include "server/prompt_tokens.h"

namespace outrider::server {

// Whether the request, or the server's defaults for the template, ask the model to reason. A template's own default
// does not count.
bool asks_for_reasoning(const ChatParams& params, const Body& body, const ServerOptions& server);

// What the chat template makes of the conversation, which it takes out of `params`. The tokens and images go into their
// request. Throws NeedsImageWorker.
chat::Prompt encode_chat(ChatParams& params, const Body& body, const Service& service, const Call& call,
                         Overlong overlong);

// Its tokens, however many, for the routes that only count or show them.
std::vector<TokenId> tokenize_chat(ChatParams params, const Body& body, const Service& service, const Call& call);

}  // namespace outrider::server
