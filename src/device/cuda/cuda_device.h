#pragma once

#include <memory>

#include "device/cuda/kernels/launch.h"
#include "device/device.h"

namespace outrider::cuda {

// On GPU number `options.local_rank`. `name` is what Device::kernels gives.
std::unique_ptr<Device> make_cuda_device(const std::string& name, const GpuTraits& traits,
                                         const DeviceOptions& options);

}  // namespace outrider::cuda
