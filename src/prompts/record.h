#pragma once

#include <functional>
#include <string_view>

#include "outrider/json.h"

namespace outrider::prompts {

// Reads one entry of a prompt file, which has several rows if its members are a table's columns. Each row gives either
// a prompt, in the form that PromptSet describes, or the cause that it has none.
void read_record(const Json& record, const std::function<void(const Json&)>& keep,
                 const std::function<void(std::string_view)>& skip);

// Whether `text` is JSON in which read_record finds a prompt.
bool has_prompt(std::string_view text);

// An object that has no such key is no record.
bool is_record_key(std::string_view key);

// Whether `key` is a row's number.
bool is_index(std::string_view key);

// Whether `value` is one turn of a conversation, in OpenAI's form or ShareGPT's, and cannot be a record with a role.
bool is_only_message(const Json& value);

}  // namespace outrider::prompts
