#pragma once

#include <vector>

#include "server/field.h"
#include "server/service.h"

namespace outrider::server {

// The tokens of the body's `messages`, as the chat template renders them.
std::vector<TokenId> read_chat_prompt(const Body& body, const ServerOptions& server, const ServedModel& model);

// Whether the prompt ends by opening a new message. By default it does, unless the last one is to be continued.
bool adds_generation_prompt(const Body& body);

}  // namespace outrider::server
