#pragma once

#include "base/coded_matrix.h"

// Four-bit floats. `pairs` has a row of bytes for each output, with two E2M1 values in each and the first in its low
// half. `scales` has a byte for each output and group.
namespace outrider {

// The scales are exponents.
CodedMatrix read_mxfp4(const HostTensor& pairs, const HostTensor& scales);
// The scales are E4M3 numbers, and all are multiplied by `global_scale`.
CodedMatrix read_nvfp4(const HostTensor& pairs, const HostTensor& scales, float global_scale);

}  // namespace outrider
