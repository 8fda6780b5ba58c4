#pragma once

#include <memory>

#include "device/device.h"

namespace outrider {

// The best device of this machine. OUTRIDER_KERNELS may name a set of CPU kernels to use instead of the fastest.
std::unique_ptr<Device> open_device(const DeviceOptions& options);

}  // namespace outrider
