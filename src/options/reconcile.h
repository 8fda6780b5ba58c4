#pragma once

#include "outrider/option_table.h"

namespace outrider {

// Rewrites what vLLM lets one say in several ways, so that the engine and the server know only one.
void reconcile(Configuration& config);

}  // namespace outrider
