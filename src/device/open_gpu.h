#pragma once

#include <memory>

#include "device/device.h"

namespace outrider {

// The GPU of `options.local_rank`. When the process first uses it, it must pass the conformance suite's short form.
// Throws Error with the cause, and the remedy of serving on the CPU.
std::unique_ptr<Device> open_checked_gpu(const DeviceOptions& options);

}  // namespace outrider
