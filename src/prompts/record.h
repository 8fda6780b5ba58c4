#pragma once

#include <functional>
#include <string_view>

#include "outrider/json.h"

namespace outrider::prompts {

// Takes a prompt, in the form that PromptSet describes.
using Keep = std::function<void(const Json&)>;
// Takes the cause that a row has none.
using Skip = std::function<void(std::string_view)>;

// A record has several rows if its members are a table's columns.
void read_record(const Json& record, const Keep& keep, const Skip& skip);

// A whole file, which may also be an object that holds records. Throws Error if it is unclear which those are.
void read_document(const Json& document, const Keep& keep, const Skip& skip);

// Whether `value` is one turn of a conversation, in OpenAI's form or ShareGPT's, and cannot be a record with a role.
bool is_only_message(const Json& value);

}  // namespace outrider::prompts
