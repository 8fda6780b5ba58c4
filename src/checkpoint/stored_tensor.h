#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/host_tensor.h"
#include "checkpoint/input_file.h"

namespace outrider {

// What a file claims about one of its tensors.
struct StoredTensor {
  std::string name;
  DType dtype = DType::kFloat32;
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;  // In elements. Empty is row-major.
  std::uint64_t storage_offset = 0;   // In bytes, from the start of the file.
  std::uint64_t storage_bytes = 0;
  std::int64_t first_element = 0;  // Within the storage.
};

// Throws Error unless every element lies inside the storage, and the storage inside the file.
HostTensor open_tensor(const std::shared_ptr<const InputFile>& file, StoredTensor stored);

}  // namespace outrider
