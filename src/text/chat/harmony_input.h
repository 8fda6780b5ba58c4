#pragma once

#include <string_view>

#include "text/chat/conversation.h"

// The template of gpt-oss takes less than the API allows, and drops or refuses the rest. These reshape its input.
namespace outrider::chat {

bool is_harmony_template(std::string_view source);

void fit_harmony_messages(Messages& messages);

// It prints only defaults that are strings, and knows three efforts of reasoning.
void fit_harmony_variables(jinja::Dict& variables);

}  // namespace outrider::chat
