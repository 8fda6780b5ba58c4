#pragma once

#include <memory>
#include <string>

#include "grammar/json_schema.h"
#include "server/chat/tool_choice.h"

namespace outrider::server {

// Throws InvalidRequest if the tool's parameters cannot be enforced.
std::unique_ptr<const grammar::JsonSchema> schema_of_arguments(const Tool& tool);

// The JSON schema of a reply that must call a tool: the named one's arguments, or a list of {name, parameters}.
std::string schema_of_forced_calls(const ToolChoice& choice);

}  // namespace outrider::server
