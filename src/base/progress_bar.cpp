#include "base/progress_bar.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "base/host.h"
#include "base/log.h"

namespace outrider {
namespace {

constexpr double kDrawSeconds = 0.1;
constexpr double kLogSeconds = 10;
constexpr int kBarWidth = 20;
constexpr const char* kEraseLine = "\x1b[K";

std::size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

bool is_capable_terminal(int descriptor) { return isatty(descriptor) != 0 && environment("TERM") != "dumb"; }

std::string describe_duration(double seconds) {
  const auto whole = static_cast<std::int64_t>(seconds);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

ProgressBar::ProgressBar(std::string activity, std::int64_t total)
    : activity_(std::move(activity)),
      total_(std::max<std::int64_t>(total, 1)),
      on_terminal_(is_capable_terminal(STDERR_FILENO)),
      due_(on_terminal_ ? 0 : kLogSeconds) {}

void ProgressBar::show(std::int64_t done, std::string_view details) {
  due_ = seconds() + (on_terminal_ ? kDrawSeconds : kLogSeconds);
  // Rounded down, and `whole` only at the end.
  const auto part_of = [&](int whole) {
    return static_cast<int>(
        std::clamp<double>(static_cast<double>(done) * whole / static_cast<double>(total_), 0, whole));
  };
  if (!on_terminal_) return log::info("{}: {}%{}", activity_, part_of(100), details);
  std::string line =
      fmt::format("[{:<{}}] {}%{}", std::string(part_of(kBarWidth), '#'), kBarWidth, part_of(100), details);
  line.resize(std::min(line.size(), terminal_columns() - 1));
  // The cursor goes back to the margin, so that a line of log takes the bar's place.
  std::fputs((line + kEraseLine + '\r').c_str(), stderr);
  is_drawn_ = true;
}

void ProgressBar::erase() {
  if (std::exchange(is_drawn_, false)) std::fputs(kEraseLine, stderr);
}

}  // namespace outrider
