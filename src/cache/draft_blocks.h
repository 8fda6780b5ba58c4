#pragma once

#include <list>
#include <optional>
#include <vector>

#include "cache/prefix_tree.h"

namespace outrider {

// The blocks of a draft's cache. Each is paired with a block of the model's that has the same positions, and so is
// shared and cached along with that one. Only the model's first group of layers needs them, so they are fewer.
class DraftBlocks {
 public:
  explicit DraftBlocks(int count) : total_(count) {}

  int total() const { return total_; }

  // These name blocks of the model's. This returns its partner, new if need be, or kNoBlock if all are held.
  int hold(int block);
  // It keeps its partner until another block needs one.
  void release(int block);
  void unpair(int block);

 private:
  struct Pair {
    int draft = kNoBlock;
    std::optional<std::list<int>::iterator> idle;
  };

  bool is_paired(int block) const { return block < std::ssize(pairs_) && pairs_[block].draft != kNoBlock; }

  int total_;
  int used_ = 0;  // Reusing these first leaves the rest of the cache untouched.
  std::vector<Pair> pairs_;
  std::vector<int> empty_;
  std::list<int> idle_;  // Of the model's blocks, least recently used first.
};

}  // namespace outrider
