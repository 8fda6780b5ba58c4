#pragma once

#include <string_view>

#include "text/jinja/value.h"

// Kimi K2.5 was trained on tools declared in TypeScript, which its tokenizer's Python code writes for the template.
namespace outrider::chat {

inline constexpr std::string_view kTypescriptVariable = "tools_ts_str";

// Sorts the keys of `tools`, and sets that variable unless it has a value. For a schema that the authors' code cannot
// write it stays unset, and their template shows JSON.
void add_tools_as_typescript(jinja::Dict& variables);

}  // namespace outrider::chat
