#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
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

}  // namespace outrider::gguf
