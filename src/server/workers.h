#pragma once

#include <algorithm>
#include <cstddef>

#include "base/host.h"
#include "server/worker_pool.h"

namespace outrider::server {

// The server's threads, apart by the length of their tasks. So a short request finds a worker free, and long tasks
// leave most of the cores to the engine. Workers sleep unless a request is being read or a reply written.
struct Workers {
  WorkerPool& for_body(std::size_t bytes) {
    constexpr std::size_t kLargeBytes = std::size_t{16} << 10;
    constexpr std::size_t kHugeBytes = std::size_t{1} << 20;
    if (bytes < kLargeBytes) return quick;
    return bytes < kHugeBytes ? large : huge;
  }

  void stop() {
    for (WorkerPool* pool : {&quick, &large, &huge, &grammars, &downloads, &images, &image_downloads}) pool->stop();
  }

  const int count = std::clamp(usable_cores(), 4, 16);
  WorkerPool quick{count};
  WorkerPool large{count / 2, 5};
  WorkerPool huge{count / 4, 10};
  WorkerPool grammars{count, 5};
  WorkerPool downloads{2};
  WorkerPool images{count / 2, 5};
  WorkerPool image_downloads{2 * count, 5};
};

}  // namespace outrider::server
