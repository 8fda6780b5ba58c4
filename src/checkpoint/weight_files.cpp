#include "checkpoint/weight_files.h"

#include "base/error.h"
#include "checkpoint/file_names.h"
#include "checkpoint/gguf/model_file.h"
#include "checkpoint/gguf/names.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/torch_file.h"

namespace outrider {
namespace {

namespace fs = std::filesystem;

void refuse_git_lfs_pointer(const InputFile& file) {
  constexpr std::string_view kPointer = "version https://git-lfs";
  if (file.size() >= kPointer.size() && file.read_text(0, kPointer.size()) == kPointer) {
    fail("{} is a Git LFS pointer, not the weights; install git-lfs and run `git lfs pull` in its folder", file.name());
  }
}

TensorMap open_shards(const fs::path& index) {
  TensorMap listed;
  TensorMap unlisted;
  for (const auto& [name, expected] : read_shard_index(index)) {
    const fs::path path = index.parent_path() / name;
    if (std::error_code ignored; !fs::exists(path, ignored)) {
      fail("{} is missing, though {} lists it; download or copy that shard", path.string(), index.filename().string());
    }
    TensorMap shard = open_weight_file(path);
    for (const std::string& tensor : expected) {
      if (listed.insert(shard.extract(tensor)).inserted) continue;
      fail("{} lacks tensor {}, which {} places there; the files are of different versions, so fetch them all again",
           path.string(), tensor, index.filename().string());
    }
    unlisted.merge(shard);
  }
  listed.merge(unlisted);  // Kept so that the model can use or refuse them. The index decides between duplicates.
  return listed;
}

}  // namespace

TensorMap open_weight_file(const fs::path& path) {
  const auto file = std::make_shared<const InputFile>(path);
  refuse_git_lfs_pointer(*file);
  return path.extension() == ".safetensors" ? read_safetensors(file) : read_torch_file(file);
}

TensorMap open_weights(const fs::path& folder, WeightFormat format, WeightRole role) {
  if (gguf::is_file(folder)) return gguf::ModelFile(folder).tensors();
  const FileNames names = list_files(folder);
  const auto chosen = choose_weight_file(names, format, role);
  if (!chosen) fail_without_weights(folder.string(), names, format, role);
  return is_shard_index(*chosen) ? open_shards(folder / *chosen) : open_weight_file(folder / *chosen);
}

}  // namespace outrider
