#pragma once

#include <array>
#include <filesystem>
#include <mutex>
#include <optional>
#include <string>
#include <variant>

#include "cache/lru_map.h"

namespace outrider {

// A SHA-256 of all that an entry's contents follow from.
using CacheKey = std::array<unsigned char, 32>;

// Entries as files that only this user can read, each a checksum and the contents. The least recently used go when the
// budget or the disk runs out. Any thread may use it, but only one may write, and no failure is an error.
class DiskStore {
 public:
  // Throws Error if it cannot have a private folder within this one.
  DiskStore(const std::filesystem::path& folder, std::int64_t most_bytes);

  bool has(const CacheKey& key);
  void touch(const CacheKey& key);
  // An entry that is damaged is removed.
  std::optional<std::string> read(const CacheKey& key, std::size_t bytes);
  void write(const CacheKey& key, std::string_view contents);

 private:
  std::filesystem::path path_of(const CacheKey& key) const;
  void find_entries();
  bool make_room(std::int64_t bytes);
  void warn_once(std::string_view cause);

  const std::filesystem::path folder_;
  const std::int64_t most_bytes_;
  std::mutex mutex_;
  LruMap<CacheKey, std::monostate> entries_;
  bool has_warned_ = false;
};

}  // namespace outrider
