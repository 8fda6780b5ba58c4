#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace outrider {

// What vLLM's variables give as the longest time without progress, if one is set.
std::optional<double> given_stall_seconds();

// Shows that a thread which drives ranks is getting on.
struct Pulse {
  void beat() { silent_ticks = 0; }

  std::atomic<bool> is_working = false;
  std::atomic<double> expected_seconds = 0;  // Of what it may be waiting for.
  std::atomic<int> silent_ticks = 0;
};

// A rank that hangs sooner or later stops the thread that drives it, where no error can reach that. So another thread
// watches. It counts ticks rather than time, so that a process which was suspended loses nobody.
class Watchdog {
 public:
  // `stalled_seconds` is as in Device. `on_hang` gets the reason, at most once.
  Watchdog(std::vector<Pulse*> pulses, std::function<double()> stalled_seconds,
           std::function<void(const std::string&)> on_hang);

 private:
  void watch(const std::stop_token& stop) const;

  const double patience_;
  const std::vector<Pulse*> pulses_;
  const std::function<double()> stalled_seconds_;
  const std::function<void(const std::string&)> on_hang_;
  std::jthread thread_;
};

}  // namespace outrider
