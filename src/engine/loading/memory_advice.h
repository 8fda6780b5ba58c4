#pragma once

#include <functional>
#include <string>

#include "engine/loading/cache_size.h"
#include "outrider/error.h"

// What to tell someone whose model does not fit. Every remedy that is said to fit has been planned.
namespace outrider {

// The needs of the same model with other options, without loading it. May throw Error.
using EstimateNeeds = std::function<MemoryNeeds(const EngineOptions&)>;

class DoesNotFit : public Error {
 public:
  using Error::Error;
};

// Throws DoesNotFit for a shortage, with the plan and the best quantization that would fit.
void require_fit(const EngineOptions& options, const MemoryNeeds& needs, const DeviceMemory& memory,
                 const EstimateNeeds& estimate);

// Logs that the longest request was shortened to fit the cache, if it was.
void warn_of_short_context(const EngineOptions& options, const MemoryNeeds& needs, const DeviceMemory& memory,
                           const EstimateNeeds& estimate);

}  // namespace outrider
