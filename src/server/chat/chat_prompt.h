#pragma once

#include <string>
#include <vector>

#include "server/chat/tool_choice.h"
#include "server/service.h"
#include "server/wire/field.h"

namespace outrider::server {

struct ChatPrompt {
  std::string text;
  std::vector<TokenId> tokens;
};

// The body's `messages`, as the chat template renders them.
ChatPrompt render_chat_prompt(const Body& body, const ToolChoice& choice, const ServerOptions& server,
                              const ServedModel& model);

// Its tokens alone, for the routes that only count or show them.
std::vector<TokenId> read_chat_prompt(const Body& body, const ServerOptions& server, const ServedModel& model);

// Whether the prompt ends by opening a new message. By default it does, unless the last one is to be continued.
bool adds_generation_prompt(const Body& body);

std::string text_of_message(const Field& message);

bool needs_short_call_ids(const ServerOptions& server);

}  // namespace outrider::server
