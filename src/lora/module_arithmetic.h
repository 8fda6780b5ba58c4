#pragma once

#include <vector>

#include "lora/adapter_files.h"

// The numbers that an adapter's tensors make of one module. The device only does the large products.
namespace outrider {

// As [outputs, inputs], however it is stored.
HostTensor own_matrix(const ModuleInfo& module);
// The module's matrix under the adapter, before any low-rank term.
HostTensor adapted_matrix(const ModuleTensors& tensors);

// The low-rank term, the bias and DoRA's factors, for a device to apply beside the adapted matrix.
UpdateSpec::Part update_of(const ModuleTensors& tensors, Device& device);
// The adapted matrix with all of those folded in.
WeightSpec::Part merged_module(const ModuleTensors& tensors, Device& device);
// The same for a table under DoRA, which scales its columns.
HostTensor merged_dora_table(const ModuleTensors& tensors, Device& device);

}  // namespace outrider
