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

  // What config.json would say. Some RoPE scalings are in tensors, so files that are only headers give neutral ones.
  Settings config() const;
  TensorMap tensors() const;

 private:
  struct Located {
    std::shared_ptr<const InputFile> file;
    TensorEntry entry;
  };

  std::string key(std::string_view name) const { return architecture_ + "." + std::string(name); }
  int head_dim() const;
  int key_heads() const;
  void check_settings() const;
  Json describe_rope() const;
  Json describe_layer_types() const;
  Json describe_quantization() const;
  Json describe_family() const;
  Json describe_gemma() const;
  // Empty if the tensor is absent, and all ones if its file is only a header.
  std::vector<float> factors(const std::string& name) const;
  CheckpointTensor open(const Located& tensor, const std::string& name) const;

  Settings metadata_;
  std::string architecture_;
  std::string_view model_type_;
  std::map<std::string, Located, std::less<>> tensors_;
};

}  // namespace outrider::gguf
