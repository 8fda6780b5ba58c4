#include "engine/watchdog.h"

#include <algorithm>

#include "base/environment_number.h"
#include "base/start_thread.h"

namespace outrider {
namespace {

constexpr std::chrono::duration<double> kTick{0.25};
constexpr double kDefaultPatience = 20;
// A long step may take so many times what the cost model expects.
constexpr double kLeeway = 10;

}  // namespace

// vLLM has had both names for it.
std::optional<double> given_stall_seconds() {
  for (const char* name : {"VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS", "VLLM_ENGINE_ITERATION_TIMEOUT_S"}) {
    if (const auto seconds = environment_number(name)) return seconds;
  }
  return {};
}

Watchdog::Watchdog(std::vector<Pulse*> pulses, std::function<double()> stalled_seconds,
                   std::function<void(const std::string&)> on_hang)
    : patience_(given_stall_seconds().value_or(kDefaultPatience)),
      pulses_(std::move(pulses)),
      stalled_seconds_(std::move(stalled_seconds)),
      on_hang_(std::move(on_hang)),
      thread_(start_thread<std::jthread>([this](const std::stop_token& stop) { watch(stop); })) {}

void Watchdog::watch(const std::stop_token& stop) const {
  pthread_setname_np(pthread_self(), "outrider-watch");
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any never;
  for (int stalled_ticks = 0; !never.wait_for(lock, stop, kTick, [&] { return stop.stop_requested(); });) {
    stalled_ticks = stalled_seconds_() > kTick.count() ? stalled_ticks + 1 : 0;
    int silent_ticks = 0;
    double patience = patience_;
    for (Pulse* pulse : pulses_) {
      if (!pulse->is_working) continue;
      silent_ticks = std::max(silent_ticks, ++pulse->silent_ticks);
      patience = std::max(patience, kLeeway * pulse->expected_seconds);
    }
    if (std::max(stalled_ticks, silent_ticks) * kTick.count() <= patience) continue;
    return on_hang_(fmt::format(
        "{} has not answered for {:.0f} s; if steps can take that long, raise VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS",
        stalled_ticks > 0 ? "the GPU's driver" : "a rank", patience));
  }
}

}  // namespace outrider
