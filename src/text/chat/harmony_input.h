#pragma once

#include <string_view>

#include "text/jinja/value.h"

// The template of gpt-oss takes less than the API allows, and drops or refuses the rest. These reshape its input.
namespace outrider::chat {

bool is_harmony_template(std::string_view source);

// It shows one call for each message, and names every result after the latest call. Takes prepared messages.
jinja::Items with_one_call_each(const jinja::Items& messages);

// It needs a description of every tool, and knows three efforts of reasoning.
void fit_harmony_variables(jinja::Dict& variables);

}  // namespace outrider::chat
