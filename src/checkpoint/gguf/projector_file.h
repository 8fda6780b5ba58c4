#pragma once

#include "checkpoint/gguf/header.h"
#include "checkpoint/input_file.h"
#include "checkpoint/weight_files.h"

namespace outrider::gguf {

// An mmproj file, which holds a GGUF model's vision tower, seen as the part of a Transformers checkpoint that it was.
class ProjectorFile {
 public:
  // Throws Error naming a type of projector that is not supported.
  explicit ProjectorFile(const std::filesystem::path& path);

  // What config.json would say outside its `text_config`, and under `image_processor` that processor's settings. Throws
  // Error if it cannot be this text model's.
  Settings config(const Settings& text_config) const;
  TensorMap tensors() const;

  struct Type;

 private:
  const TensorEntry* find(std::string_view name) const;
  std::vector<int> deepstack_layers() const;
  bool swaps_mlp() const;

  Header header_;
  std::shared_ptr<const InputFile> file_;
  const Type* type_ = nullptr;
};

}  // namespace outrider::gguf
