#pragma once

#include "text/reply/reasoning.h"

namespace outrider::reply {

// <think>...</think>, at the start of a reply.
ReasoningFormat think_tags_format();

}  // namespace outrider::reply
