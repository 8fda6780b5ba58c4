#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>

#include "device/cuda/watchdog.h"

namespace outrider::cuda {

// For the ranks of one process. Unlike their link, it carries no commands, so a rank may come from any thread at any
// time. Once a watchdog has thrown, it must not be used again.
class Barrier {
 public:
  // Returns the least value that any of the ranks has brought.
  std::size_t arrive_and_wait(int ranks, std::size_t value, const Watchdog& watchdog) {
    std::unique_lock lock(mutex_);
    const std::uint64_t phase = phase_;
    least_ = waiting_ == 0 ? value : std::min(least_, value);
    if (++waiting_ == ranks) {
      result_ = least_;
      waiting_ = 0;
      ++phase_;
    }
    lock.unlock();
    poll_until([&] { return phase_ != phase; }, watchdog);
    return result_;
  }

  bool has_waiters() const { return waiting_ > 0; }

 private:
  std::mutex mutex_;
  std::atomic<int> waiting_ = 0;
  std::atomic<std::uint64_t> phase_ = 0;
  std::size_t least_ = 0;
  std::size_t result_ = 0;  // Of the last phase. The next cannot end before all have read it.
};

}  // namespace outrider::cuda
