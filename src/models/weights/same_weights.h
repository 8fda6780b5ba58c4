#pragma once

#include "device/weight_spec.h"

namespace outrider {

// Judged from a sample of the rows, and up to the rounding between 16-bit types, since a head's copy of its target's
// embedding is often in the other one.
bool hold_same_values(const HostTensor& a, const HostTensor& b);

// Whether a weight made from one could serve for the other, leaving aside how they are quantized.
bool are_interchangeable(const WeightSpec& a, const WeightSpec& b);

}  // namespace outrider
