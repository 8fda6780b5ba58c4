#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/settings.h"

// What a GGUF file's metadata says of its tokens and its chat templates.
namespace outrider::gguf {

// An array of the metadata. Empty if it is absent.
std::vector<double> numbers(const Settings& metadata, const std::string& key);
// The text of each token that has a role, under Transformers' name for it, such as bos_token.
std::map<std::string, std::string> special_tokens(const Settings& metadata);
// The tokens that end a reply.
std::vector<int> ending_tokens(const Settings& metadata);
// By name. The main one is "default".
std::map<std::string, std::string> chat_templates(const Settings& metadata);

}  // namespace outrider::gguf
