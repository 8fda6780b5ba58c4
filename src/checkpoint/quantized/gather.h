#pragma once

#include <string_view>

#include "checkpoint/quantized/scheme.h"
#include "checkpoint/weight_files.h"

namespace outrider {

// Replaces each quantized module's tensors by one MODULE.weight, as [outputs, inputs], that has its codes.
void gather_quantized_modules(const QuantizationScheme& scheme, std::string_view origin, TensorMap& tensors);

}  // namespace outrider
