#include "device/open_device.h"

#include "base/host.h"
#include "device/cpu/cpu_device.h"

namespace outrider {

std::unique_ptr<Device> open_device(int threads) {
  return make_cpu_device(threads, environment("OUTRIDER_KERNELS").value_or(""));
}

}  // namespace outrider
