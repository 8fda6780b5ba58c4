#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "text/jinja/value.h"

namespace outrider::chat {

// What a tokenizer folder holds for chat.
struct TemplateFiles {
  std::map<std::string, std::string> sources;  // By name. A lone template is called "default".
  jinja::Dict special_tokens;                  // bos_token and its like.
};

// Looks where Transformers does. Throws Error for a file that is unreadable or malformed.
TemplateFiles read_template_files(const std::filesystem::path& folder);

}  // namespace outrider::chat
