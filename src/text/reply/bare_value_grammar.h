#pragma once

#include "text/reply/tool_schema.h"

namespace outrider::reply {

// The part of a structural tag for a value that `node` describes, in a format that writes strings without quotes.
// `free_text` is the part for any string. What this cannot express, it allows.
Json bare_value_grammar(ToolSchema& schema, const Json& node, const Json& free_text);

}  // namespace outrider::reply
