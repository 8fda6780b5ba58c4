#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

// The models in a Hugging Face cache, whoever downloaded them.
namespace outrider {

struct CachedModel {
  std::string repository;
  std::filesystem::path folder;
  std::int64_t bytes = 0;
  std::int64_t shared_bytes = 0;  // Those of them in the Python client's store, which other repositories may use.
  std::filesystem::file_time_type modified = std::filesystem::file_time_type::min();
};

// By name. A cache that does not exist has none.
std::vector<CachedModel> cached_models(const std::filesystem::path& cache);

// Deletes every revision, but follows no link. Throws Error, and deletes nothing, while one of its files is
// downloading.
void remove_cached_model(const CachedModel& model);

}  // namespace outrider
