#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <optional>
#include <vector>

#include "cache/prefix_tree.h"

namespace outrider {

// Hands out the recurrent states. One that no sequence holds may stay as a snapshot at a node of the prefix tree, from
// which another can go on. It then counts as free.
class StatePool {
 public:
  // Minor snapshots are all evicted before any major one, and within each kind the least recently used goes first.
  enum class Worth : std::uint8_t { kMinor, kMajor };

  StatePool(int states, PrefixTree& prefixes) : total_(states), prefixes_(prefixes) {}

  int total() const { return total_; }
  int free() const { return total_ - held_; }

  // Evicts no snapshot that is worth more than `worth`.
  std::optional<int> take(Worth worth);
  void release(int state);
  // Gives it to the node, unless that has one.
  void publish(int state, PrefixTree::Node& node, Worth worth);
  // A snapshot that has been gone on from is major for good.
  void use(const PrefixTree::Node& node);
  void demote(const PrefixTree::Node& node);
  // A snapshot that is being read counts as held, and is not evicted.
  void pin(int state);
  void unpin(int state);

 private:
  struct State {
    PrefixTree::Node* node = nullptr;
    Worth worth = Worth::kMinor;
    bool is_used = false;
    std::list<int>::iterator idle;
    bool is_pinned = false;
  };

  std::list<int>& idle(Worth worth) { return idle_[static_cast<int>(worth)]; }
  void renew(int state, Worth worth);

  int total_;
  PrefixTree& prefixes_;
  int held_ = 0;
  std::vector<State> states_;  // Those ever used.
  std::vector<int> empty_;
  std::array<std::list<int>, 2> idle_;
};

}  // namespace outrider
