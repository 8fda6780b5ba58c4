#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <utility>

namespace outrider {

// Values with sizes, in the order of their last use.
template <typename Key, typename Value>
class LruMap {
 public:
  bool empty() const { return order_.empty(); }
  std::int64_t total_size() const { return total_size_; }

  // Null if there is none. It does not count as a use.
  Value* find(const Key& key) {
    const auto found = places_.find(key);
    return found == places_.end() ? nullptr : &found->second->value;
  }

  void touch(const Key& key) {
    if (const auto found = places_.find(key); found != places_.end())
      order_.splice(order_.end(), order_, found->second);
  }

  Value& put(const Key& key, Value value, std::int64_t size) {
    erase(key);
    total_size_ += size;
    return (places_[key] = order_.insert(order_.end(), {key, std::move(value), size}))->value;
  }

  void erase(const Key& key) {
    const auto place = places_.extract(key);
    if (place.empty()) return;
    total_size_ -= place.mapped()->size;
    order_.erase(place.mapped());
  }

  const Key& oldest() const { return order_.front().key; }
  // Returns its key.
  Key erase_oldest() {
    Key key = oldest();
    erase(key);
    return key;
  }

 private:
  struct Entry {
    Key key;
    Value value;
    std::int64_t size;
  };

  std::list<Entry> order_;
  std::map<Key, typename std::list<Entry>::iterator> places_;
  std::int64_t total_size_ = 0;
};

}  // namespace outrider
