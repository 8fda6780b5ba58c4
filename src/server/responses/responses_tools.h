#pragma once

#include <map>
#include <string>

#include "server/translation/chat_translation.h"

namespace outrider::server {

// The model sees every tool as a function. One in a namespace is named NAMESPACE__NAME, and a custom tool, which takes
// free text, has one string parameter.
struct ResponsesTool {
  std::string name;
  std::string space;
  bool is_custom = false;
};

// By the name that the model sees.
using ResponsesTools = std::map<std::string, ResponsesTool>;

// Reads a Responses body's `tools` and `tool_choice`.
ResponsesTools translate_responses_tools(const Body& body, ChatTranslation& chat);

// Of an object with `name` and perhaps `namespace`.
std::string function_name_of(const Field& tool);

// Between a custom tool's text and its function's arguments. Arguments of another form are the text themselves.
std::string arguments_of_custom_input(std::string_view input);
std::string custom_input_of_arguments(const std::string& arguments);

}  // namespace outrider::server
