#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "device/cuda/cuda_device.h"
#include "device/cuda/kernels/limits.h"
#include "device/cuda/module.h"
#include "device/cuda/status.h"

namespace outrider::cuda {
namespace {

constexpr int kOldestCapability = 75;
constexpr int kMmaCapability = 80;
constexpr int kFloat8Capability = 89;
constexpr int kWgmmaCapability = 90;
constexpr bool kHasFloat8Mma = CUDART_VERSION >= 12040;  // Earlier compilers lack the instruction.

// Best first. Capabilities 10.0 to 11.0 reach their FP8 tensor cores by neither `wgmma` nor `mma.sync`, which there
// widens its operands to float16. Rounding the inputs would then gain little.
std::vector<std::string> kernel_sets_for(int capability) {
  if (capability < kMmaCapability) return {"portable"};
  if (capability == kWgmmaCapability) return {"mma-fp8", "mma", "portable"};
  if (capability < kFloat8Capability || !kHasFloat8Mma) return {"mma", "portable"};
  if (capability == kFloat8Capability || capability / 10 == 12) return {"mma-fp8", "mma", "portable"};
  return {"mma", "mma-fp8", "portable"};
}

std::string version_name(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

// Sets the state and the problem from why the GPUs could not be counted.
void explain(cudaError_t status, GpuSurvey& survey) {
  survey.state = GpuSurvey::State::kUnusable;
  if (survey.driver_version == 0 || status == cudaErrorStubLibrary) {
    survey.state = GpuSurvey::State::kNoDriver;
    survey.problem = "there is no NVIDIA driver; install one, or start the container with --gpus all";
  } else if (status == cudaSuccess || status == cudaErrorNoDevice) {
    survey.state = GpuSurvey::State::kNoGpu;
    survey.problem = "the NVIDIA driver shows no GPU; check CUDA_VISIBLE_DEVICES and `nvidia-smi`";
  } else if (status == cudaErrorInsufficientDriver) {
    survey.problem = fmt::format(
        "the NVIDIA driver is too old: it runs CUDA {}, and this build needs CUDA {}; update the driver{}",
        version_name(survey.driver_version), survey.runtime_version / 1000,
        survey.driver_version >= 12000 ? fmt::format(", or use a build for CUDA {}", survey.driver_version / 1000)
                                       : "");
  } else {
    survey.problem =
        fmt::format("the NVIDIA driver does not start ({}); check `nvidia-smi`", cudaGetErrorString(status));
  }
}

Gpu describe(int index) {
  cudaDeviceProp properties{};
  if (const cudaError_t status = cudaGetDeviceProperties(&properties, index); !succeeded(status)) {
    return {
        .name = "unknown",
        .problem = fmt::format("GPU {} does not answer ({}); check `nvidia-smi`", index, cudaGetErrorString(status))};
  }
  Gpu gpu{properties.name, 10 * properties.major + properties.minor,
          static_cast<std::int64_t>(properties.totalGlobalMem)};
  if (gpu.capability < kOldestCapability) {
    gpu.problem = fmt::format("GPU {}, {}, is too old: it has compute capability {}.{}; use one with 7.5 or later",
                              index, gpu.name, properties.major, properties.minor);
  }
  gpu.kernel_sets = kernel_sets_for(gpu.capability);
  // None of these is needed. They tell a whole GPU from a virtual one.
  for (const auto& [attribute, name] : {std::pair(cudaDevAttrManagedMemory, "managed memory"),
                                        std::pair(cudaDevAttrMemoryPoolsSupported, "memory pools")}) {
    int offered = 0;
    if (succeeded(cudaDeviceGetAttribute(&offered, attribute, index)) && offered != 0) gpu.features.emplace_back(name);
  }
  return gpu;
}

GpuTraits traits_of(int index, const Gpu& gpu, std::string_view kernels) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "describing the GPU");
  check(cudaSetDevice(index), "starting the GPU");
  int compiled_for = 0;
  const cudaError_t status = find_compiled_capability(compiled_for);
  if (!succeeded(status) && status == cudaErrorNoKernelImageForDevice) {
    fail("this build has no kernels for GPU {}, {}; build it with {} among OUTRIDER_CUDA_ARCHITECTURES", index,
         gpu.name, gpu.capability);
  }
  check(status, "loading the kernels");
  return {
      .multiprocessors = properties.multiProcessorCount,
      .shared_bytes = static_cast<int>(properties.sharedMemPerBlockOptin),
      .cache_bytes = properties.l2CacheSize,
      .has_bfloat16 = compiled_for >= 80,
      .copies_in_background = compiled_for >= 80,
      .uses_mma = kernels != "portable" && compiled_for >= kMmaCapability,
      .uses_float8 = kernels == "mma-fp8" && compiled_for >= (kHasFloat8Mma ? kFloat8Capability : kWgmmaCapability)};
}

}  // namespace

GpuSurvey survey_gpus() {
  GpuSurvey survey{.state = GpuSurvey::State::kFound, .runtime_version = CUDART_VERSION};
  succeeded(cudaDriverGetVersion(&survey.driver_version));
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); !succeeded(status) || count == 0) {
    explain(status, survey);
    return survey;
  }
  for (int index = 0; index < count; ++index) survey.gpus.push_back(describe(index));
  return survey;
}

std::unique_ptr<Device> open_gpu(const DeviceOptions& options) {
  const GpuSurvey survey = survey_gpus();
  if (survey.state != GpuSurvey::State::kFound) fail("{}", survey.problem);
  if (const int needed = std::max(options.local_ranks, options.local_rank + 1); needed > std::ssize(survey.gpus)) {
    fail(
        "{} ranks on this host need a GPU each, and it shows {}; lower --tensor-parallel-size, "
        "--pipeline-parallel-size or --data-parallel-size, or check CUDA_VISIBLE_DEVICES",
        needed, survey.gpus.size());
  }
  const Gpu& gpu = survey.gpus[options.local_rank];
  if (!gpu.problem.empty()) fail("{}", gpu.problem);
  const std::string wanted = options.kernels.empty() ? gpu.kernel_sets.front() : options.kernels;
  if (std::ranges::count(gpu.kernel_sets, wanted) == 0)
    fail("GPU {} has no kernel set \"{}\"; choose from {}", options.local_rank, wanted,
         fmt::join(gpu.kernel_sets, ", "));
  const GpuTraits traits = traits_of(options.local_rank, gpu, wanted);
  const char* set = traits.uses_float8 ? "mma-fp8" : traits.uses_mma ? "mma" : "portable";
  return make_cuda_device(fmt::format("cuda_sm{}_{}", gpu.capability, set), traits, options);
}

}  // namespace outrider::cuda
