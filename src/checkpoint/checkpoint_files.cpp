#include "checkpoint/checkpoint_files.h"

#include "checkpoint/file_names.h"
#include "checkpoint/gguf/names.h"
#include "checkpoint/weight_files.h"

namespace outrider {

NamedFiles descriptive_files(const std::filesystem::path& folder) {
  NamedFiles files;
  if (gguf::is_file(folder)) {
    for (const std::string& part : gguf::part_names(folder))
      files.emplace("part " + std::to_string(files.size()), part);
    return files;
  }
  FileNames names = list_files(folder);
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    const std::filesystem::path inner = entry.path().filename();
    if (inner != "additional_chat_templates" && !is_module_folder(inner.native())) continue;
    for (const std::string& name : list_files(entry)) names.insert(inner / name);
  }
  for (const std::string& name : choose_descriptive_files(names)) files.emplace(name, folder / name);
  return files;
}

NamedFiles checkpoint_files(const std::filesystem::path& folder, WeightRole role, WeightFormat format) {
  NamedFiles files = descriptive_files(folder);
  const FileNames names = list_files(folder);
  if (const std::optional<std::string> weights = choose_weight_file(names, format, role)) {
    files.emplace(*weights, folder / *weights);
    if (is_shard_index(*weights)) {
      for (const auto& [shard, tensors] : read_shard_index(folder / *weights)) files.emplace(shard, folder / shard);
    }
  }
  if (const std::optional<std::string> added = choose_embedding_file(names)) files.emplace(*added, folder / *added);
  return files;
}

}  // namespace outrider
