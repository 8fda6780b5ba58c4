#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lora/adapter_config.h"
#include "lora/adapter_files.h"

namespace outrider {

// Zero if there is no such tensor or axis.
inline std::int64_t extent(const std::optional<HostTensor>& tensor, std::size_t axis) {
  return tensor && axis < tensor->shape.size() ? tensor->shape[axis] : 0;
}

// A target is a module's whole name, its last part, or vLLM's name for the modules that it fuses.
bool is_targeted(std::string_view module, const std::vector<std::string>& targets);

// Settles the ranks and the scales. Throws Error if a tensor is missing or has the wrong shape. `name` is for messages.
void check_adapter(AdapterFiles& files, const std::string& name, const AdapterConfig& config, const WeightLoader& model,
                   const AdapterLimits& limits);

}  // namespace outrider
