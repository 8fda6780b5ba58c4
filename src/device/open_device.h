#pragma once

#include <memory>

#include "device/device.h"

namespace outrider {

// With the kind `auto`, a host that has a GPU gets that or an Error, and never the CPU in silence.
// OUTRIDER_KERNELS may name a set of CPU kernels to use instead of the fastest.
std::unique_ptr<Device> open_device(const DeviceOptions& options);

}  // namespace outrider
