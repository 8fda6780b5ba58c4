#include "device/find_gpus.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/host.h"
#include "base/own_files.h"

namespace outrider {
namespace {

namespace fs = std::filesystem;
using State = cuda::GpuSurvey::State;

constexpr const char* kModuleName = "liboutrider_cuda.so";

// NCCL would otherwise use the virtual memory API, which virtual GPUs lack. These are set before main, since setenv is
// unsafe once there are threads.
[[maybe_unused]] const int kPlainDeviceMemory = setenv("NCCL_CUMEM_ENABLE", "0", /*replace=*/0);
[[maybe_unused]] const int kPlainHostMemory = setenv("NCCL_CUMEM_HOST_ENABLE", "0", /*replace=*/0);
// It would also keep a captured exchange's buffers registered for as long as the graph, which can outlast them.
[[maybe_unused]] const int kUnregisteredBuffers = setenv("NCCL_GRAPH_REGISTER", "0", /*replace=*/0);

FoundGpus none(State state, std::string problem) { return {{state, std::move(problem)}}; }

bool has_gpu_node() {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator("/dev", ignored)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("nvidia") && name.find_first_of("0123456789") == std::string_view("nvidia").size())
      return true;
  }
  return false;
}

// The driver gives one answer for GPUs that are absent, hidden on purpose, or out of this process's reach.
FoundGpus explain_no_device() {
  if (std::getenv("CUDA_VISIBLE_DEVICES") != nullptr || !has_gpu_node()) {
    return none(State::kNoGpu, "the NVIDIA driver shows no GPU; check CUDA_VISIBLE_DEVICES");
  }
  return none(State::kUnusable,
              "this host has an NVIDIA GPU, but its driver shows none; check that this process may open /dev/nvidia*, "
              "and with `nvidia-smi` that a GPU in MIG mode has an instance");
}

// Asks the driver itself, so that a build without the module knows of a GPU too. Empty if there may be one to use.
std::optional<FoundGpus> ask_driver() {
  constexpr int kStubLibrary = 34;
  constexpr int kNoDevice = 100;
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
  const auto start = reinterpret_cast<int (*)(unsigned)>(driver != nullptr ? dlsym(driver, "cuInit") : nullptr);
  const int status = start != nullptr ? start(0) : kStubLibrary;
  if (status == kNoDevice) return explain_no_device();
  if (status != kStubLibrary) return std::nullopt;
  if (!has_gpu_node()) {
    return none(State::kNoDriver, "no NVIDIA driver was found; install one, or start the container with --gpus all");
  }
  return none(State::kUnusable,
              "this host has an NVIDIA GPU, but its driver's libcuda.so.1 cannot be loaded; install that, or start the "
              "container with --gpus all");
}

fs::path locate_module() {
  const fs::path folder = own_folder();
  for (const char* place : {".", "lib", "../lib", "../" OUTRIDER_LIBRARY_FOLDER}) {
    std::error_code ignored;
    if (const fs::path path = folder / place / kModuleName; fs::exists(path, ignored)) return path.lexically_normal();
  }
  fail(
      "this host has an NVIDIA GPU, but this build of Outrider has no CUDA module ({}); install the CUDA wheel or "
      "image, "
      "or build where nvcc is installed",
      kModuleName);
}

// It stays loaded, as its devices, and the exceptions that they throw, may last as long as the process.
const cuda::Module& load_module(const fs::path& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail("the CUDA module cannot be loaded: {}", dlerror());
  const auto entry = reinterpret_cast<decltype(&outrider_cuda_module)>(dlsym(library, "outrider_cuda_module"));
  const cuda::Module* module = entry != nullptr ? entry(OUTRIDER_DEVICE_INTERFACE, log::write) : nullptr;
  if (module == nullptr) {
    fail("{} is not the CUDA module of this version of Outrider; build or install the two together", path.string());
  }
  return *module;
}

FoundGpus search() {
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES"); visible != nullptr && *visible == '\0') {
    return none(State::kNoGpu, "CUDA_VISIBLE_DEVICES is empty, which hides every GPU; unset it");
  }
  const std::optional<std::string> named = environment("OUTRIDER_CUDA_MODULE");
  if (const std::optional<FoundGpus> answer = named ? std::nullopt : ask_driver()) return *answer;
  try {
    const cuda::Module& module = load_module(named ? fs::absolute(*named) : locate_module());
    return {module.survey_gpus(), &module};
  } catch (const Error& error) {
    return none(State::kUnusable, error.what());
  }
}

}  // namespace

const FoundGpus& find_gpus() {
  static const FoundGpus found = search();
  return found;
}

std::string describe(const cuda::Gpu& gpu) {
  return fmt::format("{} (compute capability {}.{}, {})", gpu.name, gpu.capability / 10, gpu.capability % 10,
                     describe_bytes(gpu.memory_bytes));
}

}  // namespace outrider
