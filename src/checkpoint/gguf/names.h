#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/file_names.h"

// Which GGUF files make up a model.
namespace outrider::gguf {

// Whether the path is a GGUF file, which stands wherever a model's folder would.
bool is_file(const std::filesystem::path& path);

// All the parts of a split model, from the name of any. Any other name gives itself.
std::vector<std::string> part_names(const std::string& name);

// A folder's files, and the GGUF files one level below it, where publishers keep the parts of large models.
FileNames list_candidates(const std::filesystem::path& folder);

// Whether the names hold a GGUF model, and no weights of another kind.
bool is_only_format(const FileNames& names);
// Whether a source with these names means its GGUF model, though none was asked for.
inline bool is_implied(const FileNames& names, bool is_for_description) {
  return is_only_format(names) && !(is_for_description && !choose_descriptive_files(names).empty());
}
// The first part of the model that `wanted` picks: a file's name, a quantization such as Q4_K_M, or if it is empty
// the only one. Throws Error listing what `place` has.
std::string choose_model(const FileNames& names, std::string_view wanted, std::string_view place);

// The mmproj file that goes with a model, if any: the one whose name says most of the model's, and of those one in 16
// bits. One that names another model is not taken.
std::optional<std::string> choose_projector(const FileNames& names, std::string_view model);

}  // namespace outrider::gguf
