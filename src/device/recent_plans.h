#pragma once

#include <array>

#include "device/step_plan.h"

namespace outrider {

// The plans that a device was last given, for one that must prepare each plan or send it somewhere. Two are enough for
// a pass that alternates between sliding and full layers.
class RecentPlans {
 public:
  static constexpr int kKept = 2;

  struct Use {
    int index;    // Below kKept.
    bool is_new;  // Whether it has replaced the plan that had this index.
  };

  // Tokens and output rows make no difference to the cache, so they make none here.
  Use use(const StepPlan& plan);
  void forget() { plans_ = {}; }

 private:
  std::array<StepPlan, kKept> plans_;
  int latest_ = 0;
};

}  // namespace outrider
