#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/stopwatch.h"

namespace outrider {

// Whether the descriptor is a terminal that understands escape sequences.
bool is_capable_terminal(int descriptor);

// As H:MM:SS.
std::string describe_duration(double seconds);

// A bar on standard error if that is a terminal, and otherwise a line of log now and then.
class ProgressBar {
 public:
  // `activity` begins the lines of log.
  ProgressBar(std::string activity, std::int64_t total);
  ProgressBar(const ProgressBar&) = delete;
  ~ProgressBar() { erase(); }

  double seconds() const { return clock_.seconds(); }
  bool is_due() const { return seconds() >= due_; }
  // `details` follow the percentage.
  void show(std::int64_t done, std::string_view details);
  // Makes way for a line of log.
  void erase();

 private:
  const std::string activity_;
  const std::int64_t total_;
  const bool on_terminal_;
  const Stopwatch clock_;
  double due_;
  bool is_drawn_ = false;
};

}  // namespace outrider
