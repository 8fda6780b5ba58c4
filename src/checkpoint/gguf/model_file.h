#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "base/settings.h"
#include "checkpoint/gguf/header.h"
#include "checkpoint/input_file.h"
#include "checkpoint/weight_files.h"

namespace outrider::gguf {

// A GGUF model, in one file or split, seen as the Transformers checkpoint that it was converted from.
class ModelFile {
 public:
  // Reads the headers alone. Throws Error naming an architecture or a type that is not supported.
  explicit ModelFile(const std::filesystem::path& first_part);

  // What config.json would say. Llama 3's RoPE scaling is in a tensor, so files that are only headers give none.
  Settings config() const;
  TensorMap tensors() const;

 private:
  struct Located {
    std::shared_ptr<const InputFile> file;
    TensorEntry entry;
  };

  std::string key(std::string_view name) const { return architecture_ + "." + std::string(name); }
  int head_dim() const;
  Json describe_rope() const;
  Json describe_quantization() const;
  CheckpointTensor open(const Located& tensor) const;

  Settings metadata_;
  std::string architecture_;
  std::map<std::string, Located, std::less<>> tensors_;
};

// Throws Error naming the architecture unless it is supported. `header` is of a model's first part.
void check_architecture(const Header& header);

}  // namespace outrider::gguf
