#pragma once

#include <atomic>
#include <string_view>

#include "outrider/option_table.h"
#include "server/worker_pool.h"

namespace outrider::server {

// A line for each request that ends with an error. Anyone can cause one, so a thread of its own writes them, at a
// limited rate. Safe to use from any thread.
class RejectionLog {
 public:
  explicit RejectionLog(const ServerOptions& options) : is_on_(!options.disable_log_rejections) {}

  // `cause` may be empty.
  void write(std::string_view id, std::string_view route, int status, std::string_view cause);
  // Once a second.
  void tick();

 private:
  const bool is_on_;
  std::atomic<int> in_this_second_ = 0;
  std::atomic<int> unwritten_ = 0;
  std::atomic<int> left_out_ = 0;
  WorkerPool writer_{1};
};

}  // namespace outrider::server
