#pragma once

#include "base/coded_matrix.h"

namespace outrider {

inline constexpr int kMxfp4Group = 32;

// From bytes: `blocks` is [outputs, groups, 16], with two E2M1 values in each, and `scales` has an exponent for each
// group. Twice an E2M1 value is an integer of five bits, so the integer kernels hold it exactly.
CodedMatrix read_mxfp4(const HostTensor& blocks, const HostTensor& scales);

}  // namespace outrider
