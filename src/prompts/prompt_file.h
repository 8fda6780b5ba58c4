#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "outrider/json.h"

namespace outrider {

struct PromptFile {
  std::vector<Json> conversations;    // Each is a list of OpenAI messages that ends with a user's turn.
  std::vector<std::string> problems;  // What was skipped, as "FILE:LINE: cause".
};

// Reads plain text with a prompt a line, JSON, or JSON Lines. Throws Error if the file has no usable prompt.
PromptFile read_prompt_file(const std::filesystem::path& path);

}  // namespace outrider
