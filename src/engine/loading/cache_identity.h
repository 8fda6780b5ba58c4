#pragma once

#include <string>

#include "engine/loading/loaded_model.h"

namespace outrider {

// Differs between any two replicas whose caches could hold different bytes for the same request, also across restarts.
std::string cache_identity(const LoadedModel& loaded, const Replica& replica);

}  // namespace outrider
