#include "device/open_gpu.h"

#include <mutex>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "base/stopwatch.h"
#include "device/conformance/suite.h"
#include "device/find_gpus.h"

namespace outrider {
namespace {

void check_once(Device& device, int index, const cuda::Gpu& gpu) {
  static std::mutex mutex;
  static std::set<int> passed;
  if (const std::scoped_lock lock(mutex); passed.contains(index)) return;
  const Stopwatch stopwatch;
  if (const std::optional<std::string> fault = conformance::find_fault(device)) {
    fail("GPU {}, {}, computes wrong results ({}); `outrider doctor` tells more", index, gpu.name, *fault);
  }
  log::info("GPU {}: {} passed its self-test in {:.1f} s", index, describe(gpu), stopwatch.seconds());
  const std::scoped_lock lock(mutex);
  passed.insert(index);
}

}  // namespace

std::unique_ptr<Device> open_checked_gpu(const DeviceOptions& options) {
  try {
    const auto& [survey, module] = find_gpus();
    if (survey.state != cuda::GpuSurvey::State::kFound) fail("{}", survey.problem);
    std::unique_ptr<Device> device = module->open_gpu(options);
    check_once(*device, options.local_rank, survey.gpus.at(options.local_rank));
    return device;
  } catch (const Error& error) {
    fail("{}. With --device cpu, the model runs on the CPU instead", error.what());
  }
}

}  // namespace outrider
