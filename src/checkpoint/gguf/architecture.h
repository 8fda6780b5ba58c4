#pragma once

#include <string_view>

#include "checkpoint/gguf/header.h"
#include "checkpoint/weight_files.h"

namespace outrider::gguf {

class ModelFile;

// What one of GGUF's architectures is to Transformers, where it differs from the common names and keys.
struct Architecture {
  // For the settings that are no plain copy of a key.
  using Describe = void(const ModelFile& file, Json& config);
  // Undoes what the converter did to tensors, which have Transformers' names by now.
  using Restore = void(const ModelFile& file, TensorMap& tensors);

  std::string_view name;
  std::string_view model_type;
  bool has_experts = false;
  // JSON objects. The first gives Transformers' names of modules or of tensors, where # stands for a layer's number
  // and then an expert's. The second gives those of settings, which are copied unless they are zero, or null for a key
  // or tensor that `describe` reads. Some keys are refused unless they are listed. The matrices into which the
  // converter has cut a module end with .part_0, .part_1 and so on, and keep their own types.
  std::string_view modules = "{}";
  std::string_view keys = "{}";
  Describe* describe = nullptr;
  Restore* restore = nullptr;
  const Architecture* base = nullptr;  // Whose modules and keys it has too.
  bool has_mtp = false;                // Whether the first layer of multi-token prediction is read.

  // Its `modules` or its `keys`, over those of its base.
  Settings listed(std::string_view Architecture::* member) const;
};

// Throws Error naming the architecture if it is not supported. `header` is of a model's first part.
const Architecture& find_architecture(const Header& header);

}  // namespace outrider::gguf
