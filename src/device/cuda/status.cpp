#include "device/cuda/status.h"

#include "base/error.h"
#include "device/device.h"

namespace outrider::cuda {
namespace {

// After these, every call in the process fails.
bool is_sticky(cudaError_t status) {
  switch (static_cast<int>(status)) {
    // By number, since CUDA 12.0 has no name for some that a later driver can report.
    case 102:  // The virtual GPU has no license.
    case 220:  // An uncorrectable error on NVLink.
    case 226:  // A contained error.
    case 721:  // A leak of tensor memory.
    case 810:  // MPS has ended this client.
    case 911:  // An external device has failed.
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
  if (is_sticky(status)) check_fatal(status, doing);
  const std::string cause = fmt::format("while {} ({})", doing, cudaGetErrorString(status));
  if (status == cudaErrorMemoryAllocation) {
    fail("the GPU ran out of memory {}; stop other programs that use it, or lower --gpu-memory-utilization", cause);
  }
  fail("CUDA failed {}; `outrider doctor` tells more", cause);
}

void check_fatal(cudaError_t status, std::string_view doing) {
  if (succeeded(status)) return;
  throw DeviceLost(fmt::format("the GPU faulted while {} ({}); restart, and run `outrider doctor` if it happens again",
                               doing, cudaGetErrorString(status)));
}

bool succeeded(cudaError_t status) {
  if (status != cudaSuccess) cudaGetLastError();
  return status == cudaSuccess;
}

}  // namespace outrider::cuda
