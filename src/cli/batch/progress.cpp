#include "cli/batch/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>

#include "base/log.h"
#include "cli/terminal.h"

namespace outrider::cli::batch {
namespace {

constexpr double kDrawSeconds = 0.1;
constexpr double kLogSeconds = 10;
constexpr std::size_t kBarWidth = 20;
constexpr const char* kEraseLine = "\x1b[K";

std::size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string describe_time(double seconds) {
  const auto whole = static_cast<std::int64_t>(seconds);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

Progress::Progress(std::size_t total, std::size_t resumed)
    : total_(std::max<std::size_t>(total, 1)),
      resumed_(resumed),
      on_terminal_(is_capable_terminal(STDERR_FILENO)),
      due_(on_terminal_ ? 0 : kLogSeconds) {}

void Progress::update(std::size_t done, std::size_t failed) {
  if (clock_.seconds() < due_) return;
  due_ = clock_.seconds() + (on_terminal_ ? kDrawSeconds : kLogSeconds);
  if (!on_terminal_) return log::info("Running the batch: {}", describe(done, failed));
  std::string line =
      fmt::format("[{:<{}}] {}", std::string(done * kBarWidth / total_, '#'), kBarWidth, describe(done, failed));
  line.resize(std::min(line.size(), terminal_columns() - 1));
  // The cursor goes back to the margin, so that a line of the engine's log takes the bar's place.
  std::fputs((line + kEraseLine + '\r').c_str(), stderr);
}

void Progress::erase() {
  if (on_terminal_) std::fputs(kEraseLine, stderr);
}

std::string Progress::describe(std::size_t done, std::size_t failed) const {
  std::string text = fmt::format("{}%, {} of {}", done * 100 / total_, done, total_);
  if (failed > 0) text += fmt::format(", {} failed", failed);
  // Failures take no time, and would flatter the estimate.
  const std::size_t answered = done - failed - resumed_;
  if (answered == 0) return text;
  const double rate = static_cast<double>(answered) / clock_.seconds();
  return fmt::format("{}, {:.2f}/s, {} left", text, rate, describe_time(static_cast<double>(total_ - done) / rate));
}

}  // namespace outrider::cli::batch
