#pragma once

#include <span>

#include "outrider/engine.h"

namespace outrider {

// Of an engine whose replicas have these. There is at least one.
EngineStats total_of(std::span<const EngineStats> replicas);

}  // namespace outrider
