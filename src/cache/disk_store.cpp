#include "cache/disk_store.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <vector>

#include "base/cache_files.h"
#include "base/error.h"
#include "base/log.h"
#include "base/rounding.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace outrider {
namespace {

namespace fs = std::filesystem;

// Of a file's form. What its contents mean is bound to the build, through its key.
constexpr int kDiskVersion = 1;
constexpr std::string_view kPartial = "partial-";

// Seeded by the key, so that a file under another's name is refused too.
std::uint64_t checksum_of(const CacheKey& key, std::string_view contents) {
  return XXH3_64bits_withSeed(contents.data(), contents.size(), XXH3_64bits(key.data(), key.size()));
}

std::int64_t room_for(std::size_t file_bytes) {
  constexpr std::size_t kDiskBlock = 4096;
  return static_cast<std::int64_t>(round_up(file_bytes, kDiskBlock));
}

std::optional<CacheKey> key_of_name(const std::string& name) {
  CacheKey key{};
  if (name.size() != 2 * key.size()) return {};
  for (const char* digits = name.data(); unsigned char& byte : key) {
    if (std::from_chars(digits, digits + 2, byte, 16).ptr != digits + 2) return {};
    digits += 2;
  }
  return key;
}

}  // namespace

DiskStore::DiskStore(const fs::path& folder, std::int64_t most_bytes)
    : folder_(fs::absolute(folder) / fmt::format("kv-v{}-{}", kDiskVersion, geteuid())), most_bytes_(most_bytes) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error && mkdir(folder_.c_str(), S_IRWXU) != 0 && errno != EEXIST) error.assign(errno, std::generic_category());
  if (error) fail("cannot make {} for --kv-offloading-dir: {}", folder_.string(), error.message());
  // Whoever could write there could choose replies.
  if (struct stat status{}; lstat(folder_.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) ||
                            status.st_uid != geteuid() || (status.st_mode & (S_IRWXG | S_IRWXO)) != 0)
    fail("{} is not a folder that only this user can open; remove it, or choose another --kv-offloading-dir",
         folder_.string());
  find_entries();
  make_room(0);
}

fs::path DiskStore::path_of(const CacheKey& key) const { return folder_ / fmt::format("{:02x}", fmt::join(key, "")); }

void DiskStore::find_entries() {
  std::vector<std::tuple<fs::file_time_type, CacheKey, std::uintmax_t>> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    std::error_code vanished;
    if (name.starts_with(kPartial)) fs::remove(entry->path(), vanished);
    const std::optional<CacheKey> key = key_of_name(name);
    const std::uintmax_t bytes = entry->file_size(vanished);
    if (key && !vanished) files.emplace_back(entry->last_write_time(vanished), *key, bytes);
  }
  std::ranges::sort(files);
  for (const auto& [used, key, bytes] : files) entries_.put(key, {}, room_for(bytes));
}

bool DiskStore::has(const CacheKey& key) {
  const std::scoped_lock lock(mutex_);
  return entries_.find(key) != nullptr;
}

void DiskStore::touch(const CacheKey& key) {
  const std::scoped_lock lock(mutex_);
  entries_.touch(key);
}

std::optional<std::string> DiskStore::read(const CacheKey& key, std::size_t bytes) {
  const fs::path path = path_of(key);
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::uint64_t checksum = 0;
  std::string contents(bytes, '\0');
  if (file.is_open() && read_exactly(file, 0, std::as_writable_bytes(std::span(&checksum, 1))) &&
      read_exactly(file, sizeof checksum, std::as_writable_bytes(std::span(contents))) &&
      checksum == checksum_of(key, contents)) {
    futimens(file.get(), nullptr);  // For the order after a restart.
    return contents;
  }
  if (file.is_open()) log::warning("{} is damaged, and will be computed again", path.string());
  unlink(path.c_str());
  const std::scoped_lock lock(mutex_);
  entries_.erase(key);
  return {};
}

// It is not synced: what a crash leaves unwritten fails its checksum.
void DiskStore::write(const CacheKey& key, std::string_view contents) {
  const std::uint64_t checksum = checksum_of(key, contents);
  const std::int64_t bytes = room_for(sizeof checksum + contents.size());
  if (!make_room(bytes))
    return warn_once(bytes > most_bytes_ ? "an entry is larger than the budget" : "its disk is nearly full");
  std::string temporary = folder_ / fmt::format("{}XXXXXX", kPartial);
  const Descriptor file(mkostemp(temporary.data(), O_CLOEXEC));
  if (!file.is_open() || !write_all(file, std::as_bytes(std::span(&checksum, 1))) ||
      !write_all(file, std::as_bytes(std::span(contents))) || rename(temporary.c_str(), path_of(key).c_str()) != 0) {
    warn_once(std::strerror(errno));
    if (file.is_open()) unlink(temporary.c_str());
    return;
  }
  const std::scoped_lock lock(mutex_);
  entries_.put(key, {}, bytes);
}

bool DiskStore::make_room(std::int64_t bytes) {
  const std::int64_t spare = spare_bytes(folder_);
  std::unique_lock lock(mutex_);
  const std::int64_t most = std::min(most_bytes_, entries_.total_size() + std::min(spare, most_bytes_));
  if (bytes > most) return false;
  while (entries_.total_size() + bytes > most) {
    const fs::path evicted = path_of(entries_.erase_oldest());
    lock.unlock();
    unlink(evicted.c_str());
    lock.lock();
  }
  return true;
}

void DiskStore::warn_once(std::string_view cause) {
  if (!std::exchange(has_warned_, true))
    log::warning("cannot keep the KV cache in {} ({}), so some prompts will be computed again", folder_.string(),
                 cause);
}

}  // namespace outrider
