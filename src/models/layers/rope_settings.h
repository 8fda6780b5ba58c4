#pragma once

#include <string>

#include "base/settings.h"

// RoPE's settings in a config, which has them in Transformers 5's spelling, in the older one, or in both.
namespace outrider {

struct RopeSettings {
  std::string type;
  double theta = 0;
  double share = 1;         // Of a head's features that are turned.
  int trained_length = 0;   // The config's context.
  int original_length = 0;  // The context before any scaling.
  Settings parameters;

  // YaRN and LongRoPE may leave it to the ratio of the two lengths.
  double factor() const;
};

// Where sliding layers have settings of their own, the first is for the others.
RopeSettings read_rope_settings(const Settings& config);
RopeSettings read_sliding_rope_settings(const Settings& config);
bool has_rope_by_layer_type(const Settings& config);

// Like `config.patched(overrides)`, but what `overrides` says of RoPE wins whatever the spelling of either.
Settings apply_overrides(const Settings& config, const Settings& overrides);

}  // namespace outrider
