#pragma once

#include <memory>

#include "device/cpu/kernel_sets.h"
#include "device/cpu/thread_pool.h"
#include "device/device.h"

namespace outrider {

std::unique_ptr<Device> make_cpu_device(const cpu::KernelSet& kernels, const DeviceOptions& options,
                                        const cpu::ThreadPool::Placement& place = {});

}  // namespace outrider
