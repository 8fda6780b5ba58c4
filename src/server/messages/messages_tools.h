#pragma once

#include "server/translation/chat_translation.h"

namespace outrider::server {

// Reads a Messages body's `tools` and `tool_choice`.
void translate_messages_tools(const Body& body, ChatTranslation& chat);

// Applies a tool_addition or tool_removal block. A chat template shows one list of tools: those in force at the end.
void apply_tool_change(const Field& block, const Body& body, ChatTranslation& chat);

}  // namespace outrider::server
