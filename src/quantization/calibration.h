#pragma once

#include <map>
#include <string>

#include "device/thread_pool.h"
#include "engine/loading/loaded_model.h"
#include "quantization/hessian.h"

namespace outrider::quantization {

// By Linear::key. A mixture's first expert has the inputs of all its experts' gate and up matrices.
using Hessians = std::map<const void*, Hessian>;

// What `calibrate` needs a model to be loaded with. The user's options keep saying where it is.
EngineOptions calibration_options(EngineOptions options);

// Lets the model write about so many tokens, and measures what its matrices are given. It is deterministic.
Hessians calibrate(LoadedModel& loaded, const EngineOptions& options, std::span<const Linear> matrices, int tokens,
                   ThreadPool& pool);

}  // namespace outrider::quantization
