#pragma once

#include <string>

#include "base/settings.h"
#include "models/layer_stack.h"
#include "models/weight_loader.h"

namespace outrider {

// The router of a mixture of experts. It has an output for each of them.
Router load_router(const Settings& config, WeightLoader& loader, const std::string& module, bool bias = false);

}  // namespace outrider
