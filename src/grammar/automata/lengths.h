#pragma once

#include <vector>

#include "grammar/automata/regex.h"

namespace outrider::grammar {

// A graph in which some steps count, such as a string's characters or a list's items, and a path to the end must have
// `least` to `most` of them. Tells where such a path still exists, so that a reply never meets a dead end.
class Lengths {
 public:
  struct Step {
    int from;
    int to;
    bool counts;
  };

  Lengths(int states, const std::vector<Step>& steps, int end, int least, int most);

  bool can_end(int state, int count) const;
  // The count after one more step. Without an upper limit it stops at `least`, so that states repeat.
  int after(int count) const { return most_ == kUnbounded && count >= least_ ? least_ : count + 1; }
  // The lowest count that is sure to allow the same for the next `steps` steps.
  int alike(int count, int steps) const { return count > least_ && most_ - count - farthest_ > steps ? least_ : count; }
  std::size_t bytes() const { return shortest_.size() * (sizeof(int) + rows_.size() / 8); }

 private:
  int least_;
  int most_;
  std::vector<int> shortest_;
  int farthest_ = 0;  // The longest of those.
  // Row n has the states that can end with a count of `least` - n. Later rows repeat those from `cycle_start_` on.
  std::vector<std::vector<bool>> rows_;
  int cycle_start_ = 0;
};

}  // namespace outrider::grammar
