#include "cache/offload_store.h"

#include "base/start_thread.h"

namespace outrider {

OffloadStore::OffloadStore(Limits limits) : limits_(std::move(limits)) {
  if (limits_.folder.empty()) return;
  disk_.emplace(limits_.folder, limits_.disk_bytes);
  writer_ = start_thread([this] { serve_disk(); });
}

OffloadStore::~OffloadStore() {
  {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
  }
  wake_.notify_one();
  if (writer_.joinable()) writer_.join();
}

OffloadStore::Contents OffloadStore::in_memory(const CacheKey& key) {
  for (auto* entries : {&host_, &unwritten_}) {
    if (const Contents* found = entries->find(key)) return *found;
  }
  return nullptr;
}

void OffloadStore::keep_in_memory(const CacheKey& key, Contents contents) {
  constexpr std::int64_t kBookkeeping = 256;
  const std::int64_t bytes = std::ssize(*contents) + kBookkeeping;
  if (bytes > limits_.host_bytes) return;
  while (host_.total_size() + bytes > limits_.host_bytes) host_.erase_oldest();
  host_.put(key, std::move(contents), bytes);
}

OffloadStore::Tier OffloadStore::find(const CacheKey& key) {
  if (const std::scoped_lock lock(mutex_); in_memory(key)) return Tier::kHost;
  return disk_ && disk_->has(key) ? Tier::kDisk : Tier::kNone;
}

void OffloadStore::touch(const CacheKey& key) {
  if (disk_) disk_->touch(key);
  const std::scoped_lock lock(mutex_);
  host_.touch(key);
}

void OffloadStore::put(const CacheKey& key, std::string bytes) {
  const Contents contents = std::make_shared<const std::string>(std::move(bytes));
  const std::scoped_lock lock(mutex_);
  keep_in_memory(key, contents);
  if (!disk_ || unwritten_.total_size() > limits_.unwritten_bytes) return;
  unwritten_.put(key, contents, std::ssize(*contents));
  wake_.notify_one();
}

OffloadStore::Contents OffloadStore::get(const CacheKey& key, std::size_t bytes) {
  touch(key);
  if (const std::scoped_lock lock(mutex_); Contents contents = in_memory(key)) return contents;
  // It is not kept in memory, where the system's page cache has it now.
  std::optional<std::string> read = disk_ ? disk_->read(key, bytes) : std::nullopt;
  return read ? std::make_shared<const std::string>(std::move(*read)) : nullptr;
}

void OffloadStore::serve_disk() {
  pthread_setname_np(pthread_self(), "outrider-disk");
  std::unique_lock lock(mutex_);
  while (true) {
    wake_.wait(lock, [&] { return is_stopping_ || !unwritten_.empty(); });
    if (unwritten_.empty()) return;
    const CacheKey key = unwritten_.oldest();
    const Contents contents = *unwritten_.find(key);
    lock.unlock();
    disk_->write(key, *contents);
    lock.lock();
    unwritten_.erase(key);
  }
}

}  // namespace outrider
