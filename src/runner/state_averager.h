#pragma once

#include <span>

#include "runner/step_plan.h"

namespace outrider {

// Averages sequences' final states on the device. A sum takes its rows in order, and lasts from step to step, so the
// chunks of a prompt do not show in its bits.
class StateAverager {
 public:
  StateAverager(Rank& rank, int slots, int width)
      : rank_(rank),
        slots_(slots),
        width_(width),
        sums_(rank.device()),
        means_(rank.device()),
        shares_(rank.device()) {}

  void plan_buffers(BufferPlan& plan);
  // Returns a row for each pool that has a total, which lasts until the next call.
  Rows add(Rows states, std::span<const SamplingPlan::Pool> pools);

 private:
  Rank& rank_;
  int slots_;
  int width_;
  Scratch sums_;
  Scratch means_;
  Scratch shares_;
};

}  // namespace outrider
