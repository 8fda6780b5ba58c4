#pragma once

#include <cstdint>
#include <string_view>

#include "cli/talk/conversation.h"

namespace outrider::cli {

enum class Typed : std::uint8_t { kPrompt, kCommand, kGoodbye };

// Carries out what was typed at a terminal, if it is a command such as /clear. Throws Error if that fails.
Typed run_slash_command(std::string_view line, Conversation& conversation);

}  // namespace outrider::cli
