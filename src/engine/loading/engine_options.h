#pragma once

#include "checkpoint/model_source.h"
#include "device/device.h"
#include "options/refusals.h"
#include "outrider/options.h"
#include "parallel/layout.h"

// What follows from the options alone, before any model is read.
namespace outrider {

// Finds the values that no model could run with.
void check_engine_options(const EngineOptions& options, Refusals& refusals);
// Throws Error naming those, or a missing model.
void validate_options(const EngineOptions& options);

WeightFormat weight_format(const EngineOptions& options);
parallel::Layout layout_of(const EngineOptions& options);
bool offloads_cache(const EngineOptions& options);
std::int64_t bytes_of_gibibytes(double count);
int choose_threads(const EngineOptions& options);
DeviceOptions device_options(const EngineOptions& options);

}  // namespace outrider
