#pragma once

#include "text/reply/reasoning.h"

namespace outrider::reply {

// As in ReasoningFormat.
struct ThinkHabits {
  bool may_omit_begin = false;
  bool may_end_with_call = false;
};

// Two marks such as <think> and </think>, at the start of a reply.
ReasoningFormat think_tags_format(std::string_view begin, std::string_view end, ThinkHabits habits);

// The same with any other two marks, which are found as text.
ReasoningRules rules_between(std::string begin, std::string end, bool starts_inside);

}  // namespace outrider::reply
