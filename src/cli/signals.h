#pragma once

#include <csignal>
#include <exception>
#include <initializer_list>
#include <utility>
#include <vector>

namespace outrider::cli {

// Ends a command that a signal has stopped.
class Interrupted : public std::exception {
 public:
  explicit Interrupted(int signal) : signal_(signal) {}

  // As a shell reports it.
  int exit_status() const { return 128 + signal_; }

 private:
  int signal_;
};

// SIGINT and SIGTERM end the process at once, even the first process of a container, which has no default action.
void exit_on_signals();

// While it lives, these signals are only noted.
class SignalCatcher {
 public:
  explicit SignalCatcher(std::initializer_list<int> signals);
  SignalCatcher(const SignalCatcher&) = delete;
  ~SignalCatcher();

  // The last of them to arrive, or 0.
  int caught() const;

 private:
  std::vector<std::pair<int, struct sigaction>> replaced_;
};

}  // namespace outrider::cli
