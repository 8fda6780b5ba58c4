#pragma once

#include <memory>
#include <thread>

#include "base/stopwatch.h"
#include "device/cuda/heap.h"
#include "device/cuda/nccl_library.h"

namespace outrider::cuda {

// Joins a communicator and tries it out, since NCCL only connects two GPUs when they first talk. Either can block for
// ever if another rank has failed, so both happen on a thread that can be left behind.
class NcclStart {
 public:
  NcclStart(const Nccl& nccl, const Nccl::Id& id, std::shared_ptr<Heap> heap, int rank, int ranks);
  // Aborts the communicator unless it was taken, now or whenever the thread gets it.
  ~NcclStart();

  // Waits a moment, and returns whether the communicator works. Throws Error if it never will.
  bool wait();
  Nccl::Communicator take();

 private:
  struct Attempt;

  std::shared_ptr<Attempt> attempt_;
  Stopwatch stopwatch_;
  std::thread thread_;
};

}  // namespace outrider::cuda
