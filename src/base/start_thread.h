#pragma once

#include <system_error>
#include <thread>
#include <utility>

#include "base/error.h"

namespace outrider {

// The system's own message for a thread that cannot start names neither the thread nor a limit.
template <typename Thread = std::thread, typename Work>
Thread start_thread(Work&& work) {
  try {
    return Thread(std::forward<Work>(work));
  } catch (const std::system_error& error) {
    fail("cannot start another thread ({}); lower --threads, or raise the limits on processes and memory",
         error.what());
  }
}

}  // namespace outrider
