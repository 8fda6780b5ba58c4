#include "cli/signals.h"

#include <atomic>
#include <cstdlib>

namespace outrider::cli {
namespace {

std::atomic<int> last_signal = 0;

// Returns the action that was replaced.
struct sigaction handle(int signal, void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  struct sigaction replaced{};
  sigaction(signal, &action, &replaced);
  return replaced;
}

}  // namespace

void exit_on_signals() {
  for (const int signal : {SIGINT, SIGTERM})
    handle(signal, [](int number) { std::_Exit(Interrupted(number).exit_status()); });
}

SignalCatcher::SignalCatcher(std::initializer_list<int> signals) {
  last_signal = 0;
  for (const int signal : signals)
    replaced_.emplace_back(signal, handle(signal, [](int number) { last_signal = number; }));
}

SignalCatcher::~SignalCatcher() {
  for (const auto& [signal, action] : replaced_) sigaction(signal, &action, nullptr);
}

int SignalCatcher::caught() const { return last_signal; }

}  // namespace outrider::cli
