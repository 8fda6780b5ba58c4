#pragma once

#include <condition_variable>
#include <memory>
#include <thread>

#include "cache/disk_store.h"

namespace outrider {

// The second tier of the cache: entries in the host's memory, and behind that on a disk, to which a thread of its own
// writes each one. Safe to use from any thread.
class OffloadStore {
 public:
  struct Limits {
    std::int64_t host_bytes = 0;
    std::filesystem::path folder;  // Empty for none.
    std::int64_t disk_bytes = 0;
    std::int64_t unwritten_bytes = 0;  // Entries that the disk is further behind with are not written.
  };
  enum class Tier : std::uint8_t { kNone, kHost, kDisk };
  using Contents = std::shared_ptr<const std::string>;

  explicit OffloadStore(Limits limits);
  // Finishes writing.
  ~OffloadStore();

  Tier find(const CacheKey& key);
  void touch(const CacheKey& key);
  void put(const CacheKey& key, std::string bytes);
  // Null if it has gone, or is damaged.
  Contents get(const CacheKey& key, std::size_t bytes);

 private:
  // With the mutex held.
  Contents in_memory(const CacheKey& key);
  void keep_in_memory(const CacheKey& key, Contents contents);

  void serve_disk();

  const Limits limits_;
  std::optional<DiskStore> disk_;
  std::mutex mutex_;
  std::condition_variable wake_;
  LruMap<CacheKey, Contents> host_;
  LruMap<CacheKey, Contents> unwritten_;
  bool is_stopping_ = false;
  std::thread writer_;
};

}  // namespace outrider
