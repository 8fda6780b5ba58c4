#include "device/cuda/kernels/limits.h"

#include <algorithm>

#include "base/stopwatch.h"
#include "device/cuda/operations.h"

namespace outrider::cuda {
namespace {

constexpr int kTrials = 3;
// Long enough that starting and waiting hardly count.
constexpr double kTrialSeconds = 0.02;
constexpr int kRoundsPerLaunch = 256;
constexpr std::size_t kTileBytes = sizeof(float) * kTile * kTile;

// The best rate of several trials, each of which repeats the launch.
double best_rate(Queue& queue, const PeakRun& run) {
  double best = 0;
  for (int trials = 0, repeats = 1; trials < kTrials;) {
    queue.synchronize();
    const Stopwatch stopwatch;
    for (int i = 0; i < repeats; ++i) queue.push(run.launch);
    queue.synchronize();
    const double seconds = stopwatch.seconds();
    best = std::max(best, run.amount * repeats / seconds);
    if (seconds < kTrialSeconds) {
      repeats *= 2;
    } else {
      ++trials;
    }
  }
  return best;
}

}  // namespace

double measure_bandwidth(Context& context) {
  Queue& queue = context.queue;
  // Well beyond the cache, if there is room.
  const std::int64_t bytes = std::min(16 * queue.traits().cache_bytes, queue.heap()->memory().available / 2);
  const Memory memory = queue.allocate_zeros(bytes);
  return best_rate(queue, read_at_peak({memory.get(), bytes}, queue.traits()));
}

double measure_arithmetic(Context& context, Element operand) {
  const Memory memory = context.queue.allocate_zeros(kTileBytes);
  return best_rate(context.queue, multiply_at_peak({memory.get(), kRoundsPerLaunch}, operand, context.queue.traits()));
}

}  // namespace outrider::cuda
