#pragma once

#include <string>

#include "device/cuda/module.h"

namespace outrider {

struct FoundGpus {
  cuda::GpuSurvey survey;
  const cuda::Module* module = nullptr;  // Not null if the survey found any.

  // Whether the host has a GPU for this process, usable or not.
  bool any() const {
    return survey.state == cuda::GpuSurvey::State::kFound || survey.state == cuda::GpuSurvey::State::kUnusable;
  }
};

// Looks once for each process. The CUDA module is loaded only if the driver shows a GPU, or OUTRIDER_CUDA_MODULE names
// it.
const FoundGpus& find_gpus();

// Such as "NVIDIA L4 (compute capability 8.9, 22.0 GiB)".
std::string describe(const cuda::Gpu& gpu);

}  // namespace outrider
