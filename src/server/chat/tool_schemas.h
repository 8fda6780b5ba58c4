#pragma once

#include <string>

#include "server/chat/tool_choice.h"

namespace outrider::server {

// The JSON schema of a reply that must call a tool: the named one's arguments, or a list of {name, parameters}.
std::string schema_of_forced_calls(const ToolChoice& choice);

}  // namespace outrider::server
