#include <atomic>

#include "device/cuda/module.h"

namespace outrider {
namespace {

std::atomic<cuda::LogWriter> host_log;

}  // namespace

// Takes the place of the base library's, so that the process has one log, with one level.
void log::write(Level level, std::string_view message) { host_log.load()(level, message); }

}  // namespace outrider

const outrider::cuda::Module* outrider_cuda_module(const char* interface, outrider::cuda::LogWriter write_log) {
  static constexpr outrider::cuda::Module kModule{outrider::cuda::survey_gpus, outrider::cuda::open_gpu};
  if (std::string_view(interface) != OUTRIDER_DEVICE_INTERFACE) return nullptr;
  outrider::host_log = write_log;
  return &kModule;
}
