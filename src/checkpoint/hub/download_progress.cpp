#include "checkpoint/hub/download_progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/host.h"
#include "base/log.h"

namespace outrider {
namespace {

constexpr std::chrono::milliseconds kDrawInterval(100);
constexpr std::chrono::milliseconds kLogInterval(5000);
constexpr const char* kEraseLine = "\x1b[K";

std::size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

// Rounded down, and `whole` only at the end.
int share(std::int64_t done, std::int64_t total, int whole) {
  return static_cast<int>(std::clamp(static_cast<double>(done) / static_cast<double>(total), 0.0, 1.0) * whole);
}

}  // namespace

DownloadProgress::DownloadProgress(std::string what, std::int64_t total_bytes, bool visible)
    : what_(std::move(what)),
      total_(total_bytes),
      visible_(visible && total_bytes > 0),
      on_terminal_(isatty(STDERR_FILENO) != 0 && environment("TERM") != "dumb") {
  if (total_ > 0) log::info("Downloading {} ({})", what_, describe_bytes(total_));
}

DownloadProgress::~DownloadProgress() {
  if (visible_ && on_terminal_) std::fputs(kEraseLine, stderr);
}

void DownloadProgress::add(std::int64_t bytes) {
  const std::lock_guard lock(mutex_);
  done_ += bytes;
  const Clock::time_point now = Clock::now();
  if (!visible_ || now - shown_ < (on_terminal_ ? kDrawInterval : kLogInterval)) return;
  shown_ = now;
  if (on_terminal_) {
    draw(now);
  } else {
    log::info("Downloading {}: {}", what_, describe(now));
  }
}

std::string DownloadProgress::describe(Clock::time_point now) const {
  const double seconds = std::chrono::duration<double>(now - start_).count();
  const auto rate = std::max<std::int64_t>(1, static_cast<std::int64_t>(static_cast<double>(done_) / seconds));
  const std::int64_t left = std::max<std::int64_t>(0, total_ - done_) / rate;
  return fmt::format("{}% of {}, {}/s, {}:{:02} left", share(done_, total_, 100), describe_bytes(total_),
                     describe_bytes(rate), left / 60, left % 60);
}

// The cursor goes back to the margin, so that a line of log takes the bar's place.
void DownloadProgress::draw(Clock::time_point now) const {
  constexpr int kWidth = 30;
  std::string line = fmt::format("[{:<{}}] {}", std::string(share(done_, total_, kWidth), '#'), kWidth, describe(now));
  line.resize(std::min(line.size(), terminal_columns() - 1));
  std::fputs((kEraseLine + line + '\r').c_str(), stderr);
}

}  // namespace outrider
