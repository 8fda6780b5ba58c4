#pragma once

#include <vector>

#include "server/chat/tools.h"

// The tools of a Messages body.
namespace outrider::server {

std::vector<Tool> read_messages_tools(const Body& body);

// Applies a tool_addition or tool_removal block. A chat template shows one list of tools: those in force at the end.
void apply_tool_change(const Field& block, const Body& body, std::vector<Tool>& tools);

ToolChoice read_messages_choice(const Body& body, std::vector<Tool> tools);

}  // namespace outrider::server
