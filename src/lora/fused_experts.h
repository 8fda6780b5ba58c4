#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lora/adapter_config.h"
#include "lora/adapter_files.h"

// Transformers 5 holds a layer's experts in two parameters, gate_up_proj and down_proj. PEFT wraps the experts' module
// once for each that it adapts, and names the tensors after the wrappers.
namespace outrider {

// Where a wrapper's tensor belongs.
struct FusedName {
  const MixtureInfo* mixture = nullptr;
  std::string path;  // The adapter's own name for the mixture.
  ModuleTensors FusedExperts::* parameter = nullptr;
  std::optional<HostTensor> ModuleTensors::* slot = nullptr;
};

// Nothing if the tensor is not of a mixture's fused parameters.
std::optional<FusedName> read_fused_name(std::string_view name, const WeightLoader& model, const AdapterConfig& config);

// What a parameter's `down`, `up` and `bias` must be.
struct FusedShapes {
  std::vector<std::int64_t> down;
  std::vector<std::int64_t> up;
  std::vector<std::int64_t> bias;
};

FusedShapes fused_shapes(const MixtureInfo& mixture, const FusedExperts& fused, const ModuleTensors& parameter);

// Whether the shapes show that PEFT took each matrix's inputs for its outputs.
bool is_swapped(const MixtureInfo& mixture, const FusedExperts& fused);

// Reads the parameters, and cuts them into the tensors of each expert's modules.
std::vector<ModuleTensors> split_experts(const MixtureInfo& mixture, const FusedExperts& fused);

}  // namespace outrider
