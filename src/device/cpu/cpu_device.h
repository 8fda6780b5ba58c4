#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "device/device.h"

namespace outrider {

// The kernel sets that this CPU can run, best first: avx512-bf16, avx512, avx2, neon, portable.
std::vector<std::string> supported_cpu_kernels();

// Empty `kernels` takes the best. Throws Error for a set that this CPU cannot run.
std::unique_ptr<Device> make_cpu_device(int threads, std::string_view kernels = {});

}  // namespace outrider
