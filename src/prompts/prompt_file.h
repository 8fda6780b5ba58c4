#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace outrider {

// Beyond either, an even sample is kept, which is the same in every run.
struct PromptLimits {
  std::size_t prompts = 250'000;
  std::size_t bytes = std::size_t{256} << 20;
};

struct PromptSet {
  // In the files' order, without repeats. Each is a part of a request's body, as JSON text, which is far smaller than
  // its tree: `messages` that end with a user's turn, perhaps with `tools`, `documents` and `chat_template_kwargs`; or
  // a `prompt` that takes no template, perhaps with `add_special_tokens`.
  std::vector<std::string> prompts;
  std::int64_t found = 0;             // Repeats and those left out of the sample included.
  std::vector<std::string> warnings;  // Such as "skipped FILE:LINE: cause". They may quote bytes that are not UTF-8.
};

// Reads plain text with a prompt a line, JSON, or JSON Lines. Throws Error if a file has no usable prompt.
PromptSet read_prompt_files(const std::vector<std::filesystem::path>& paths, const PromptLimits& limits = {});

}  // namespace outrider
