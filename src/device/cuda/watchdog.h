#pragma once

#include <chrono>
#include <functional>
#include <thread>

#include "base/stopwatch.h"

namespace outrider::cuda {

// Called again and again during a wait that another rank could make endless, with the seconds so far. It may throw.
using Watchdog = std::function<void(double seconds)>;

// Spins for about a small step, as the driver's own wait does, and then dozes.
template <typename Condition>
void poll_until(const Condition& is_over, const Watchdog& watchdog) {
  constexpr double kSpinSeconds = 0.02;
  constexpr std::chrono::microseconds kDoze(100);
  for (const Stopwatch stopwatch; !is_over();) {
    watchdog(stopwatch.seconds());
    if (stopwatch.seconds() < kSpinSeconds) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(kDoze);
    }
  }
}

}  // namespace outrider::cuda
