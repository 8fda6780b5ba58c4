#pragma once

#include <span>

#include "outrider/engine.h"
#include "server/adapter_registry.h"
#include "server/metrics/scrape.h"

// The metrics that follow from the engine's own counts.
namespace outrider::server {

void add_engine_series(Scrape& out, const EngineStats& stats);
void add_adapter_series(Scrape& out, const EngineStats& stats, int max_loras,
                        std::span<const AdapterRegistry::Entry> adapters);

}  // namespace outrider::server
