#pragma once

#include <string>
#include <vector>

#include "outrider/error.h"

namespace outrider {

// What is wrong with some options, gathered so that one error names it all.
class Refusals {
 public:
  // A repeated message counts once.
  void add(std::string message);

  // Calls `check`, and keeps the Error that it throws. Returns whether it threw none.
  template <typename Check>
  bool attempt(const Check& check) {
    try {
      check();
      return true;
    } catch (const Error& error) {
      add(error.what());
      return false;
    }
  }

  bool empty() const { return messages_.empty(); }
  // A lone message as it is, and several on a line each.
  std::string text() const;
  // Throws Error with that text.
  void fail_if_any() const;

 private:
  std::vector<std::string> messages_;
};

}  // namespace outrider
