#include "device/cuda/status.h"

#include "base/error.h"
#include "device/device.h"

namespace outrider::cuda {
namespace {

// After these, every call in the process fails.
bool is_sticky(cudaError_t status) {
  switch (status) {
    case cudaErrorAssert:
    case cudaErrorECCUncorrectable:
    case cudaErrorHardwareStackError:
    case cudaErrorIllegalAddress:
    case cudaErrorIllegalInstruction:
    case cudaErrorInvalidAddressSpace:
    case cudaErrorInvalidPc:
    case cudaErrorLaunchFailure:
    case cudaErrorLaunchTimeout:
    case cudaErrorMisalignedAddress:
    case cudaErrorUnknown:
      return true;
    default:
      return false;
  }
}

}  // namespace

void check(cudaError_t status, std::string_view doing) {
  if (succeeded(status)) return;
  const std::string cause = fmt::format("while {} ({})", doing, cudaGetErrorString(status));
  if (is_sticky(status)) {
    throw DeviceLost("the GPU faulted " + cause + "; restart, and run `outrider doctor` if it happens again");
  }
  if (status == cudaErrorMemoryAllocation) {
    fail("the GPU ran out of memory {}; stop other programs that use it, or lower --gpu-memory-utilization", cause);
  }
  fail("CUDA failed {}; `outrider doctor` tells more", cause);
}

bool succeeded(cudaError_t status) {
  if (status != cudaSuccess) cudaGetLastError();
  return status == cudaSuccess;
}

}  // namespace outrider::cuda
