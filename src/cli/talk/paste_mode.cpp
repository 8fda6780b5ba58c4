#include "cli/talk/paste_mode.h"

#include <termios.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <string_view>
#include <tuple>

#include "base/host.h"
#include "cli/signals.h"

namespace outrider::cli {
namespace {

termios modes_at_start{};
bool can_mark_pastes = false;

void mark_pastes(bool is_on) {
  const std::string_view sequence = is_on ? "\x1b[?2004h" : "\x1b[?2004l";
  if (can_mark_pastes) std::ignore = write(STDERR_FILENO, sequence.data(), sequence.size());
}

void restore_terminal_for(int signal) {
  const int error = errno;
  termios modes{};
  tcgetattr(STDIN_FILENO, &modes);
  tcsetattr(STDIN_FILENO, TCSANOW, &modes_at_start);
  mark_pastes(false);
  if (signal == SIGINT || signal == SIGTERM) std::_Exit(Interrupted(signal).exit_status());
  struct sigaction own{};
  const struct sigaction usual{};
  sigaction(signal, &usual, &own);
  raise(signal);
  // It was suspended, and goes on. An editor that was reading had left its modes, and returns to them by itself.
  sigaction(signal, &own, nullptr);
  if (modes.c_lflag != modes_at_start.c_lflag) tcsetattr(STDIN_FILENO, TCSANOW, &modes);
  mark_pastes(true);
  errno = error;
}

}  // namespace

PasteMode::PasteMode() {
  tcgetattr(STDIN_FILENO, &modes_at_start);
  can_mark_pastes = isatty(STDERR_FILENO) != 0 && environment("TERM").value_or("dumb") != "dumb";
  struct sigaction action{};
  action.sa_handler = restore_terminal_for;
  action.sa_flags = SA_RESTART | SA_NODEFER;
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM, SIGTSTP}) {
    struct sigaction& replaced = replaced_.emplace_back(signal, action).second;
    sigaction(signal, nullptr, &replaced);
    if (replaced.sa_handler != SIG_IGN) sigaction(signal, &action, nullptr);
  }
  mark_pastes(true);
}

PasteMode::~PasteMode() {
  mark_pastes(false);
  for (const auto& [signal, action] : replaced_) sigaction(signal, &action, nullptr);
}

}  // namespace outrider::cli
