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

// Where sliding layers have settings of their own, the first is for the others.
RopeSettings read_rope_settings(const Settings& config);
RopeSettings read_sliding_rope_settings(const Settings& config);

// How many of a head's features are turned, in a family that may turn only some.
int rotary_width(const Settings& config, int head_dim, double default_share);

// Rotary position embedding.
class Rope {
 public:
  // Dynamic scaling and LongRoPE are fixed from `max_model_len`, so that a token's rotation never depends on what
  // follows it. The first `width` features of a head are turned.
  Rope(const Settings& config, const RopeSettings& rope, int width, int max_model_len);
  Rope(const Settings& config, int width, int max_model_len)
      : Rope(config, read_rope_settings(config), width, max_model_len) {}

  int width() const { return 2 * static_cast<int>(frequencies_.size()); }
  // For each row, its cosines and then its sines.
  std::vector<float> rotations(const StepPlan& plan) const;

 private:
  std::vector<float> frequencies_;
  float amplitude_ = 1;
};

}  // namespace outrider
