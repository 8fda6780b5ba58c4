#pragma once

#include "base/host_tensor.h"

namespace outrider {

// Stands in for a checkpoint's tensor in benchmarks: ones for a vector, and for a matrix small values that follow from
// its name.
HostTensor dummy_tensor(const std::string& name, std::vector<std::int64_t> shape);

}  // namespace outrider
