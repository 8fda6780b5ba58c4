#include "server/logs/rejection_log.h"

#include "base/log.h"
#include "server/http/request_parser.h"

namespace outrider::server {
namespace {

constexpr int kMostLinesPerSecond = 100;

}  // namespace

void RejectionLog::write(std::string_view id, std::string_view route, int status, std::string_view cause) {
  if (!is_on_) return;
  if (++in_this_second_ > kMostLinesPerSecond || unwritten_ >= kMostLinesPerSecond) {
    ++left_out_;
    return;
  }
  ++unwritten_;
  writer_.post([this, status,
                line = fmt::format("Request {:.128} to {} was rejected with {} {}{}{}", id, route, status,
                                   http::reason_phrase(status), cause.empty() ? "" : ": ", cause)] {
    log::write(status >= 500 ? log::Level::kWarning : log::Level::kInfo, line);
    --unwritten_;
  });
}

void RejectionLog::tick() {
  in_this_second_ = 0;
  if (left_out_ == 0 || unwritten_ > 0) return;
  ++unwritten_;
  writer_.post([this] {
    log::warning("{} more request(s) were rejected", left_out_.exchange(0));
    --unwritten_;
  });
}

}  // namespace outrider::server
