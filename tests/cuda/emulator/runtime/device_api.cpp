// Errors, versions, and the GPUs' properties.
#include <cstdio>

#include "runtime/driver.h"

using namespace emulator;

namespace {

cudaDeviceProp properties_of(const Settings& settings) {
  cudaDeviceProp properties{
      .totalGlobalMem = settings.memory_bytes,
      .sharedMemPerBlock = 48 << 10,
      .sharedMemPerBlockOptin = settings.most_shared_bytes(),
      .warpSize = warpSize,
      .maxThreadsPerBlock = kMostThreads,
      .major = settings.capability / 10,
      .minor = settings.capability % 10,
      .multiProcessorCount = settings.multiprocessors,
      .l2CacheSize = 64 << 10,
      .integrated = settings.profile == Profile::kIntegrated,
      .unifiedAddressing = 1,
      .managedMemory = settings.advertises_extras(),
      .memoryPoolsSupported = settings.advertises_extras(),
  };
  std::snprintf(properties.name, sizeof(properties.name), "Emulated %s",
                settings.profile == Profile::kVgpu ? "virtual GPU" : "GPU");
  return properties;
}

int attribute_of(const cudaDeviceProp& properties, cudaDeviceAttr attribute) {
  switch (attribute) {
    case cudaDevAttrMaxThreadsPerBlock:
      return properties.maxThreadsPerBlock;
    case cudaDevAttrMaxSharedMemoryPerBlock:
      return static_cast<int>(properties.sharedMemPerBlock);
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
      return static_cast<int>(properties.sharedMemPerBlockOptin);
    case cudaDevAttrWarpSize:
      return properties.warpSize;
    case cudaDevAttrMultiProcessorCount:
      return properties.multiProcessorCount;
    case cudaDevAttrIntegrated:
      return properties.integrated;
    case cudaDevAttrComputeMode:
      return cudaComputeModeDefault;
    case cudaDevAttrUnifiedAddressing:
      return properties.unifiedAddressing;
    case cudaDevAttrComputeCapabilityMajor:
      return properties.major;
    case cudaDevAttrComputeCapabilityMinor:
      return properties.minor;
    case cudaDevAttrManagedMemory:
      return properties.managedMemory;
    case cudaDevAttrMemoryPoolsSupported:
      return properties.memoryPoolsSupported;
  }
  throw Failure{cudaErrorInvalidValue};
}

}  // namespace

cudaError_t cudaPeekAtLastError() {
  return api_call([](Driver& driver) {
    if (Driver::last_error != cudaSuccess) throw Failure{Driver::last_error};
    driver.current_gpu();
  });
}

cudaError_t cudaGetLastError() {
  const cudaError_t error = cudaPeekAtLastError();
  Driver::last_error = cudaSuccess;
  return error;
}

const char* cudaGetErrorName(cudaError_t error) {
#define EMULATOR_NAME(name, number, text) \
  if (error == (number)) return #name;
  EMULATOR_ERRORS(EMULATOR_NAME)
  return "unrecognized error code";
}

const char* cudaGetErrorString(cudaError_t error) {
#define EMULATOR_TEXT(name, number, text) \
  if (error == (number)) return text;
  EMULATOR_ERRORS(EMULATOR_TEXT)
  return "unrecognized error code";
}

cudaError_t cudaDriverGetVersion(int* version) {
  const Profile profile = Driver::get().settings.profile;
  *version = profile == Profile::kNoDriver ? 0 : profile == Profile::kOldDriver ? 11040 : CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  return api_call([&](Driver& driver) {
    driver.require_gpus();
    *count = static_cast<int>(driver.gpus.size());
  });
}

cudaError_t cudaGetDevice(int* device) {
  return api_call([&](Driver& driver) {
    driver.require_gpus();
    *device = Driver::current_index;
  });
}

cudaError_t cudaSetDevice(int device) {
  return api_call([&](Driver& driver) {
    driver.gpu(device);
    Driver::current_index = device;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return api_call([&](Driver& driver) {
    driver.gpu(device);
    *properties = properties_of(driver.settings);
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return api_call([&](Driver& driver) {
    driver.gpu(device);
    *value = attribute_of(properties_of(driver.settings), attribute);
  });
}

cudaError_t cudaDeviceCanAccessPeer(int* can_access, int device, int peer) {
  return api_call([&](Driver& driver) {
    *can_access = &driver.gpu(device) != &driver.gpu(peer) && driver.settings.advertises_extras();
  });
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned /*flags*/) {
  return api_call([&](Driver& driver) {
    if (peer == Driver::current_index) throw Failure{cudaErrorInvalidDevice};
    if (!driver.settings.has_extras()) throw Failure{cudaErrorNotSupported};
    if (!driver.current_gpu().peers.insert(&driver.gpu(peer)).second) throw Failure{cudaErrorPeerAccessAlreadyEnabled};
  });
}
