#pragma once

#include <string>

#include "engine/loading/cache_size.h"
#include "parallel/layout.h"
#include "speculation/load_proposer.h"

// Chooses the layers of each stage of a pipeline, and the experts that run on the host.
namespace outrider {

// What each replica has, at the least.
struct Hardware {
  parallel::Layout layout;
  std::vector<DeviceMemory> stages;
  bool shares_memory = true;    // Whether what one stage leaves is of use to another.
  std::int64_t host_bytes = 0;  // For experts.

  DeviceMemory memory() const;
};

// `whole` are the needs on one stage with no experts on the host. Returns those of all stages together, with the
// placement. Throws Error if the options ask for one that cannot be.
MemoryNeeds plan_placement(const EngineOptions& options, const MemoryNeeds& whole, const Model& model,
                           const WeightLoader& weights, const DeclaredProposer& draft, const Hardware& hardware);

// Empty if all is in one place.
std::string describe_placement(const MemoryNeeds& needs, const Model& model);

}  // namespace outrider
