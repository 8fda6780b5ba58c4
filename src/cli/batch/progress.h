#pragma once

#include <cstddef>
#include <string>

#include "base/stopwatch.h"

namespace outrider::cli::batch {

// A bar on a terminal, and otherwise a line of log now and then.
class Progress {
 public:
  Progress(std::size_t total, std::size_t resumed);
  Progress(const Progress&) = delete;
  ~Progress() { erase(); }

  // Shows it, if it is time to.
  void update(std::size_t done, std::size_t failed);
  // Makes way for a line of log.
  void erase();

 private:
  std::string describe(std::size_t done, std::size_t failed) const;

  const std::size_t total_;
  const std::size_t resumed_;
  const bool on_terminal_;
  const Stopwatch clock_;
  double due_;
};

}  // namespace outrider::cli::batch
