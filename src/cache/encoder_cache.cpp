#include "cache/encoder_cache.h"

#include <numeric>

#include "base/rounding.h"

namespace outrider {

// The lowest blocks are taken first, which leaves the rest of the memory untouched.
EncoderCache::EncoderCache(int rows) : free_(rows / kBlockRows) { std::iota(free_.rbegin(), free_.rend(), 0); }

EncoderCache::Entry* EncoderCache::find(const Key& key) {
  const auto found = index_.find(key);
  if (found == index_.end()) return nullptr;
  entries_.splice(entries_.end(), entries_, found->second);
  return &*found->second;
}

EncoderCache::Entry* EncoderCache::add(const Key& key, int rows, const std::function<bool(const Entry&)>& must_stay) {
  const auto needed = static_cast<std::size_t>(divide_up(rows, kBlockRows));
  std::vector<Key> evicted;
  std::size_t room = free_.size();
  for (auto next = entries_.begin(); next != entries_.end() && room < needed; ++next) {
    if (must_stay(*next)) continue;
    evicted.push_back(next->key);
    room += next->blocks.size();
  }
  if (room < needed) return nullptr;
  for (const Key& old : evicted) remove(old);

  Entry& entry = entries_.emplace_back(Entry{key});
  for (; entry.blocks.size() < needed; free_.pop_back()) entry.blocks.push_back(free_.back());
  index_.emplace(key, std::prev(entries_.end()));
  return &entry;
}

void EncoderCache::remove(const Key& key) {
  const auto found = index_.extract(key);
  if (!found) return;
  free_.insert(free_.end(), found.mapped()->blocks.rbegin(), found.mapped()->blocks.rend());
  entries_.erase(found.mapped());
}

}  // namespace outrider
