#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "runner/messages.h"

namespace outrider {

// The first rank's end of a stream of commands, which all ranks carry out at once. Any thread may use it.
class Channel {
 public:
  explicit Channel(std::unique_ptr<Link> link) : link_(std::move(link)) {}
  Channel(const Channel&) = delete;

  Link& link() const { return *link_; }

  // Sends the command, does this rank's `own` part, and returns every rank's report. It throws what that threw, or else
  // Error if another rank failed.
  std::vector<message::Report> call(const message::Command& command, const std::function<void(message::Report&)>& own);
  // Throws DeviceLost if a rank is known to have gone. It disturbs none.
  void check();
  void stop(const std::function<void()>& own = [] {});

 private:
  std::unique_ptr<Link> link_;
  std::mutex mutex_;
  std::string loss_;  // Why it can never be used again.
};

// The other end: it carries out commands until it is told to stop. Throws DeviceLost if it cannot go on.
void serve_commands(Link& link, const std::function<void(message::Command&, message::Report&)>& carry_out);

}  // namespace outrider
