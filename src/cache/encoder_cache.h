#pragma once

#include <functional>
#include <list>
#include <map>
#include <string>
#include <vector>

#include "outrider/image.h"

namespace outrider {

// Which tiles' outputs of the vision tower the device holds, and in which blocks of rows. The least recently used give
// way first.
class EncoderCache {
 public:
  static constexpr int kBlockRows = 64;

  // Sequences share a tile only within a scope, as they do a prefix.
  using Key = std::pair<ImageDigest, std::string>;
  struct Entry {
    Key key;
    std::vector<int> blocks;
    bool is_ready = false;  // Whether the work that fills it has all been launched.
  };

  explicit EncoderCache(int rows);

  // Null if it is absent. Otherwise it counts as used.
  Entry* find(const Key& key);
  // Null if there is no room beside the entries that `must_stay`.
  Entry* add(const Key& key, int rows, const std::function<bool(const Entry&)>& must_stay);
  void remove(const Key& key);

 private:
  std::vector<int> free_;
  std::list<Entry> entries_;  // Least recently used first.
  std::map<Key, std::list<Entry>::iterator> index_;
};

}  // namespace outrider
