#pragma once

#include <chrono>
#include <thread>

namespace outrider {

// Long enough to bridge the gap between two steps, and short enough not to show in an idle server.
inline constexpr std::chrono::microseconds kSpinTime{1000};

// Returns false if the time ran out. Yielding lets the thread that is being waited for have this core.
template <typename Condition>
bool spin_until(const Condition& condition) {
  constexpr int kSpinsPerYield = 256;
  std::chrono::steady_clock::time_point deadline;
  for (int spins = 1; !condition(); ++spins) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
    if (spins % kSpinsPerYield != 0) continue;
    const auto now = std::chrono::steady_clock::now();
    if (spins == kSpinsPerYield) deadline = now + kSpinTime;
    if (now > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

}  // namespace outrider
