#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "checkpoint/model_source.h"

// Which files of a checkpoint are needed. A folder and a Hub repository follow the same rules.
namespace outrider {

using FileNames = std::set<std::string, std::less<>>;

// Whether the name, joined to a folder, stays inside it.
bool is_contained_path(std::string_view name);
// Such as sentence-transformers' 1_Pooling.
bool is_module_folder(std::string_view name);

// The files directly in the folder, without broken links. Empty if it cannot be listed.
FileNames list_files(const std::filesystem::path& folder);

// The configuration, tokenizer and template files among the names.
FileNames choose_descriptive_files(const FileNames& names);

// The one weight file to load, or the index of its shards.
std::optional<std::string> choose_weight_file(const FileNames& names, WeightFormat format, WeightRole role);
// Throws Error saying why `choose_weight_file` found nothing in `place`.
[[noreturn]] void fail_without_weights(std::string_view place, const FileNames& names, WeightFormat format,
                                       WeightRole role);
// The embeddings of the tokens that an adapter adds, if it adds any.
std::optional<std::string> choose_embedding_file(const FileNames& names);

// Whether in a supported format or not.
bool looks_like_weights(std::string_view name);
bool is_shard_index(std::string_view name);
// Each shard's file name, with the tensors that the index places in it.
std::map<std::string, std::set<std::string>> read_shard_index(const std::filesystem::path& path);

}  // namespace outrider
