#include "device/cuda/driver_gate.h"

#include <condition_variable>
#include <mutex>

namespace outrider::cuda {
namespace {

struct Gate {
  void leave(int& count) {
    const std::scoped_lock lock(mutex);
    if (--count == 0) emptied.notify_all();
  }

  std::mutex mutex;
  std::condition_variable emptied;
  int calls = 0;  // Those that wait count too, so that they come before the next exchange.
  int exchanging_ranks = 0;
};

// Never destroyed, since static destructors may still free memory.
Gate& gate() {
  static Gate* const only = new Gate;
  return *only;
}

}  // namespace

StallingCall::StallingCall() {
  std::unique_lock lock(gate().mutex);
  ++gate().calls;
  gate().emptied.wait(lock, [] { return gate().exchanging_ranks == 0; });
}

StallingCall::~StallingCall() { gate().leave(gate().calls); }

// Once one rank is in, its peers pass the calls that wait, as those wait for it and it waits for them.
PartialExchange::PartialExchange() {
  std::unique_lock lock(gate().mutex);
  gate().emptied.wait(lock, [] { return gate().exchanging_ranks > 0 || gate().calls == 0; });
  ++gate().exchanging_ranks;
}

PartialExchange::~PartialExchange() { gate().leave(gate().exchanging_ranks); }

}  // namespace outrider::cuda
