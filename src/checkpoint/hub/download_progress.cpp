#include "checkpoint/hub/download_progress.h"

#include <algorithm>

#include "base/host.h"
#include "base/log.h"

namespace outrider {

DownloadProgress::DownloadProgress(const std::string& what, std::int64_t total_bytes, bool visible)
    : total_(total_bytes), visible_(visible && total_bytes > 0), bar_("Downloading " + what, total_bytes) {
  if (total_ > 0) log::info("Downloading {} ({})", what, describe_bytes(total_));
}

void DownloadProgress::add(std::int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  done_ += bytes;
  if (!visible_ || !bar_.is_due()) return;
  const double rate = std::max(1.0, static_cast<double>(done_) / bar_.seconds());
  const double left = static_cast<double>(std::max<std::int64_t>(0, total_ - done_)) / rate;
  bar_.show(done_, fmt::format(" of {}, {}/s, {} left", describe_bytes(total_),
                               describe_bytes(static_cast<std::int64_t>(rate)), describe_duration(left)));
}

}  // namespace outrider
