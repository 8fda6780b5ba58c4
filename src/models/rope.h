#pragma once

#include <string>
#include <vector>

#include "base/settings.h"
#include "device/step_plan.h"

namespace outrider {

// The same, whether a config spells it as rope_theta with rope_scaling, or as rope_parameters.
struct RopeSettings {
  std::string type;
  double theta = 0;
  Settings parameters;
};

RopeSettings read_rope_settings(const Settings& config);

// Rotary position embedding.
class Rope {
 public:
  // Dynamic scaling is fixed from `max_model_len`, so that a token's rotation never depends on what follows it.
  Rope(const Settings& config, int head_dim, int max_model_len);

  int width() const { return 2 * static_cast<int>(frequencies_.size()); }
  // For each row, its cosines and then its sines.
  std::vector<float> rotations(const StepPlan& plan) const;

 private:
  std::vector<float> frequencies_;
  float amplitude_ = 1;
};

}  // namespace outrider
