#pragma once

#include <functional>
#include <string>

#include "text/chat/repairs.h"

namespace outrider::chat {

// Runs a template. Throws TemplateError if that refuses the conversation.
using RunTemplate = std::function<std::string(Conversation)>;

// The mildest repairs with which the template takes the conversation and shows all that it can be made to. None if it
// does so already, or if none help. Templates are programs, so this is found by trial rather than by reading them.
Repairs choose_repairs(const Conversation& conversation, const RunTemplate& run);

}  // namespace outrider::chat
