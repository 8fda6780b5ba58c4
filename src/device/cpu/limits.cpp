#include <algorithm>
#include <atomic>
#include <cstring>

#include "base/stopwatch.h"
#include "device/cpu/operations.h"

namespace outrider::cpu {
namespace {

constexpr int kTrials = 5;

// The best rate of several trials, in the units that `task` returns.
template <typename Task>
double best_rate(Context& context, int tasks, const Task& task) {
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::atomic<double> total = 0;
    const Stopwatch stopwatch;
    context.pool.run(tasks, [&](int index, int /*thread*/) { total += task(index); });
    best = std::max(best, total / stopwatch.seconds());
  }
  return best;
}

}  // namespace

double measure_bandwidth(Context& context) {
  // Well beyond any cache.
  constexpr std::size_t kChunk = 2 << 20;
  const int chunks = std::max(512, 16 * context.pool.threads());
  const Memory memory = map_memory(chunks * kChunk);
  context.pool.run(chunks, [&](int index, int /*thread*/) { std::memset(memory.get() + index * kChunk, 1, kChunk); });
  return best_rate(context, chunks, [&](int index) {
    context.kernels.read_at_peak(memory.get() + index * kChunk, kChunk);
    return static_cast<double>(kChunk);
  });
}

double measure_arithmetic(Context& context, DType dtype, const std::optional<BlockFormat>& blocks) {
  constexpr int kRounds = 200000;
  const auto run = blocks ? context.codes(*blocks).run_at_peak : context.format(dtype).run_at_peak;
  return best_rate(context, 32 * context.pool.threads(), [&](int /*index*/) { return run(kRounds); });
}

}  // namespace outrider::cpu
