#pragma once

#include <algorithm>
#include <vector>

#include "base/dtype.h"
#include "device/cpu/kernel_sets.h"
#include "device/cpu/memory.h"
#include "device/selection.h"
#include "device/thread_pool.h"

namespace outrider::cpu {

// What every operation works with.
struct Context {
  struct alignas(128) PerThread {
    Workspace floats;
    Workspace bytes;
    Workspace gathered;
    Workspace expanded;
    Workspace counts;  // All zero between uses.
  };

  Context(const KernelSet& chosen, int threads, const ThreadPool::Placement& place)
      : set(chosen), kernels(*chosen.floats), integers(*chosen.integers), pool(threads, place), per_thread(threads) {}

  const FormatKernels& format(DType type) const {
    switch (type) {
      case DType::kBFloat16:
        return kernels.bfloat16;
      case DType::kFloat16:
        return kernels.float16;
      case DType::kFloat8E4M3:
        return kernels.float8_e4m3;
      case DType::kFloat8E5M2:
        return kernels.float8_e5m2;
      case DType::kInt8:
        return integers.int8_cache;
      default:
        return kernels.float32;
    }
  }

  const CodeKernels& codes(const BlockFormat& blocks) const { return set.codes(blocks); }

  // Calls visit(row, thread) for each row, in tasks large enough to be worth handing to another thread.
  template <typename Visit>
  void for_each_row(int rows, int width, const Visit& visit) {
    constexpr int kFewestValues = 4096;
    constexpr int kMostValues = 16384;
    const int batch = std::clamp(rows / pool.threads(), divide_up(kFewestValues, width), divide_up(kMostValues, width));
    pool.run(divide_up(rows, batch), [&](int task, int thread) {
      for (int row = task * batch; row < rows && row < (task + 1) * batch; ++row) visit(row, thread);
    });
  }

  KernelSet set;
  const FloatKernels& kernels;
  const IntegerKernels& integers;
  ThreadPool pool;
  std::vector<PerThread> per_thread;
  Workspace shared;
  Workspace carried;  // What outlasts the jobs that use `shared`: the experts' rows, or attention's running sums.
  std::vector<Selection> selections;  // Of the current pass.
};

}  // namespace outrider::cpu
