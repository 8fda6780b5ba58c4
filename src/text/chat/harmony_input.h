#pragma once

#include <string_view>

#include "text/jinja/value.h"

// The template of gpt-oss takes less than the API allows, and drops or refuses the rest. These reshape its input.
namespace outrider::chat {

bool is_harmony_template(std::string_view source);

// Takes prepared messages, at least one.
jinja::Items fit_harmony_messages(jinja::Items messages);

// It needs a description of every tool, and knows three efforts of reasoning.
void fit_harmony_variables(jinja::Dict& variables);

}  // namespace outrider::chat
