#pragma once

#include <memory>
#include <span>
#include <string>
#include <thread>

#include "device/cuda/barrier.h"
#include "device/cuda/nccl_library.h"
#include "device/device.h"

namespace outrider::cuda {

// A communicator with a watchdog thread. An exchange with a rank that has failed keeps its GPU busy until it is
// aborted, and the rank's own thread may by then be in a call that waits for that GPU, such as cudaFree.
//
// Any failure is final, and is at once that of all ranks in this process that joined by the same id.
class NcclCommunicator {
 public:
  // NCCL does not notice every rank that stops. No step takes nearly this long.
  static constexpr double kPatienceSeconds = 300;

  // `stream` is the one that its exchanges run on, and must outlast it.
  NcclCommunicator(const Nccl& nccl, Nccl::Communicator communicator, const Nccl::Id& id, int rank, int gpu,
                   cudaStream_t stream);
  NcclCommunicator(const NcclCommunicator&) = delete;
  // Destroy the graphs that hold its exchanges first, as NCCL waits for that.
  ~NcclCommunicator();

  // Returns false for a failure, which `check` then throws.
  bool exchange(std::span<const Link::Transfer> transfers, cudaStream_t stream);
  // Returns the error that `check` will throw, which has the first cause.
  DeviceLost give_up(const std::string& cause);
  // Throws DeviceLost after a failure.
  void check() const;
  // That of all its ranks in this process.
  Barrier& barrier() const;

 private:
  struct State;

  std::shared_ptr<State> state_;
  std::thread watchdog_;
};

}  // namespace outrider::cuda
