#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>

namespace outrider {

// A bar on standard error if that is a terminal, and otherwise a line of log now and then. Safe for several threads.
class DownloadProgress {
 public:
  DownloadProgress(std::string what, std::int64_t total_bytes, bool visible);
  ~DownloadProgress();

  // Negative when a file has to start again.
  void add(std::int64_t bytes);

 private:
  using Clock = std::chrono::steady_clock;

  std::string describe(Clock::time_point now) const;
  void draw(Clock::time_point now) const;

  const std::string what_;
  const std::int64_t total_;
  const bool visible_;
  const bool on_terminal_;
  const Clock::time_point start_ = Clock::now();
  std::mutex mutex_;
  std::int64_t done_ = 0;
  Clock::time_point shown_ = start_;
};

}  // namespace outrider
