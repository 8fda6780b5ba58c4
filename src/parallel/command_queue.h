#pragma once

#include <mutex>
#include <utility>
#include <vector>

#include "parallel/commands.h"

namespace outrider::parallel {

// The commands that have not been sent yet. Any thread may add to them.
class CommandQueue {
 public:
  struct Taken {
    Batch batch;
    // The first rank's freed buffers. Their addresses are names, which must not be reused before all ranks are done.
    std::vector<Buffer> freed;
  };

  void add(Command command) {
    const std::scoped_lock lock(mutex_);
    waiting_.batch.push_back(std::move(command));
  }

  void free(Buffer buffer) {
    const std::scoped_lock lock(mutex_);
    waiting_.batch.emplace_back(command::Free{buffer.get()});
    waiting_.freed.push_back(std::move(buffer));
  }

  Taken take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(waiting_, {});
  }

 private:
  std::mutex mutex_;
  Taken waiting_;
};

}  // namespace outrider::parallel
