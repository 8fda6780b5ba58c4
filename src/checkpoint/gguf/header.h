#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "base/settings.h"
#include "checkpoint/gguf/types.h"

namespace outrider::gguf {

struct TensorEntry {
  std::string name;
  std::vector<std::int64_t> shape;  // Outermost first, as in PyTorch.
  const TensorType* type = nullptr;
  std::uint64_t offset = 0;  // From the start of the file.
  std::uint64_t bytes = 0;
};

// All that a file holds before its tensors' data.
struct Header {
  Settings metadata;
  std::vector<TensorEntry> tensors;
  std::uint64_t bytes = 0;
};

// Appends at least one more of the file's bytes, or nothing at its end.
using MoreBytes = std::function<void(std::string& bytes)>;

// These throw Error for a damaged header or an unsupported type. They read none of the data, which may be absent.
Header parse_header(const std::string& name, const MoreBytes& more);
Header read_header(const std::filesystem::path& path);

// An array of the metadata. Empty if it is absent.
std::vector<double> numbers(const Settings& metadata, const std::string& key);
// The text of each token that has a role, under Transformers' name for it, such as bos_token.
std::map<std::string, std::string> special_tokens(const Settings& metadata);
// The tokens that end a reply.
std::vector<int> ending_tokens(const Settings& metadata);
// By name. The main one is "default".
std::map<std::string, std::string> chat_templates(const Settings& metadata);

}  // namespace outrider::gguf
