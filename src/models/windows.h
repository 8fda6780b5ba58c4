#pragma once

#include "base/settings.h"

// Which of a model's layers have a sliding window. A window of zero is unlimited.
namespace outrider {

// These take a completed config.
int attention_window(const Settings& config);
bool is_sliding_layer(const Settings& config, int layer);
int layer_window(const Settings& config, int layer);
// Throws Error if `layer_types` says other than what the family does.
void check_layer_types(const Settings& config, int layers);

// For a draft head, which has no family: as in vLLM, only `layer_types` makes a layer slide.
int listed_window(const Settings& config, int layer);

}  // namespace outrider
