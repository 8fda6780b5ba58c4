#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "base/descriptor.h"
#include "outrider/output.h"

namespace outrider::python {

// What one sample has gained since Python last looked.
struct Letter {
  std::uint64_t key = 0;
  OutputDelta output;
  std::optional<Clock::time_point> first_token;
  std::optional<Clock::time_point> last_token;
};

// Carries output from the engine's thread, which never waits for the GIL. Python waits on a file descriptor, which
// suits both Ctrl-C and an event loop.
class Mailbox {
 public:
  Mailbox();

  // Readable while `take` has something to give.
  int descriptor() const { return ready_.get(); }
  // With `whole`, a sample is held back until it has ended.
  void put(std::uint64_t key, OutputDelta delta, bool whole);
  std::vector<Letter> take();

 private:
  using Sample = std::pair<std::uint64_t, int>;

  struct Slot {
    Letter letter;
    bool is_due = false;
  };

  Descriptor ready_;
  std::mutex mutex_;
  std::map<Sample, Slot> slots_;
  std::vector<Sample> due_;
};

// Python's handle. The mailbox is not Python's own, because the engine's thread may be the last to hold it.
struct Inbox {
  std::shared_ptr<Mailbox> mailbox = std::make_shared<Mailbox>();
};

}  // namespace outrider::python
