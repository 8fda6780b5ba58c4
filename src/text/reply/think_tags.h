#pragma once

#include "text/reply/reasoning.h"

namespace outrider::reply {

// <think>...</think>, at the start of a reply.
ReasoningFormat think_tags_format();

// The same with any other two marks, which are found as text.
ReasoningRules rules_between(std::string begin, std::string end, bool starts_inside);

}  // namespace outrider::reply
