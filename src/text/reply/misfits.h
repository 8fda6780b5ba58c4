#pragma once

#include "text/reply/tool_schema.h"

namespace outrider::reply {

// How many of the schema's keywords the arguments break. Unlike a verdict, a count can rank two readings of a call that
// is unfinished, or wrong elsewhere.
int count_misfits(ToolSchema& schema, const Json& arguments);

}  // namespace outrider::reply
