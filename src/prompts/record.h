#pragma once

#include <vector>

#include "outrider/json.h"

namespace outrider::prompts {

// The conversations in one entry of a prompt file: several only if its prompt is a list of texts. Throws Error with the
// cause if there is none.
std::vector<Json> read_record(const Json& record);

// Whether `value` is one turn of a conversation, in OpenAI's form or ShareGPT's.
bool is_message(const Json& value);

}  // namespace outrider::prompts
