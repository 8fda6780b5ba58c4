#pragma once

#include "server/translation/chat_translation.h"

namespace outrider::server {

// Reads a Responses body's `instructions` and `input`.
void translate_responses_input(const Body& body, ChatTranslation& chat);

}  // namespace outrider::server
