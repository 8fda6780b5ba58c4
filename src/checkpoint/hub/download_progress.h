#pragma once

#include <cstdint>
#include <mutex>
#include <string>

#include "base/progress_bar.h"

namespace outrider {

// Safe for several threads.
class DownloadProgress {
 public:
  DownloadProgress(const std::string& what, std::int64_t total_bytes, bool visible);

  // Negative when a file has to start again.
  void add(std::int64_t bytes);

 private:
  const std::int64_t total_;
  const bool visible_;
  std::mutex mutex_;
  ProgressBar bar_;
  std::int64_t done_ = 0;
};

}  // namespace outrider
