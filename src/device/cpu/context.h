#pragma once

#include <vector>

#include "base/dtype.h"
#include "device/cpu/kernels/kernels.h"
#include "device/cpu/memory.h"
#include "device/cpu/thread_pool.h"

namespace outrider::cpu {

// What every operation works with.
struct Context {
  struct alignas(128) PerThread {
    Workspace floats;
    Workspace bytes;
    Workspace gathered;
  };

  Context(const Kernels& chosen, int threads) : kernels(chosen), pool(threads), per_thread(threads) {}

  const FormatKernels& format(DType type) const { return kernels.formats[static_cast<int>(type)]; }

  // Calls visit(row, thread) for each row, in tasks large enough to be worth handing to another thread.
  template <typename Visit>
  void for_each_row(int rows, int width, const Visit& visit) {
    constexpr int kValuesPerTask = 16384;
    const int batch = divide_up(kValuesPerTask, width);
    pool.run(divide_up(rows, batch), [&](int task, int thread) {
      for (int row = task * batch; row < rows && row < (task + 1) * batch; ++row) visit(row, thread);
    });
  }

  const Kernels& kernels;
  ThreadPool pool;
  std::vector<PerThread> per_thread;
  Workspace shared;
};

}  // namespace outrider::cpu
