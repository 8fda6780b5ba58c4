#include "device/open_device.h"

#include "base/error.h"
#include "base/host.h"
#include "base/log.h"
#include "device/cpu/cpu_device.h"
#include "device/cpu/kernel_choice.h"
#include "device/dummy_device.h"
#include "device/find_gpus.h"
#include "device/open_gpu.h"

namespace outrider {
namespace {

// Neighbouring threads take neighbouring panels, when weights are loaded and when they are used. Keeping each run of
// threads on one memory node therefore keeps its reads local.
ThreadPool::Placement by_memory_node(const DeviceOptions& options) {
  const int first = options.local_rank * options.threads;
  return [nodes = memory_nodes(), first, threads = options.local_ranks * options.threads](int thread) {
    if (nodes.size() > 1) confine_thread(nodes[(first + thread) * nodes.size() / threads]);
  };
}

}  // namespace

std::unique_ptr<Device> open_device(const DeviceOptions& options) {
  if (options.kind == "cuda" || (options.kind == "auto" && find_gpus().any())) return open_checked_gpu(options);
  if (options.kind == "dummy") return make_dummy_device();
  if (options.kind != "cpu" && options.kind != "auto") {
    fail("unknown device \"{}\"; choose auto, cpu, cuda or dummy", options.kind);
  }
  const std::optional<std::string> wanted = environment("OUTRIDER_KERNELS");
  if (const std::optional<std::string>& refusal = cpu::amx_refusal(); refusal && !wanted) log::warning("{}", *refusal);
  // Not by default: another number of ranks rounds differently, so replies would depend on the host's layout.
  if (const std::size_t nodes = memory_nodes().size(); nodes > 1 && options.local_ranks == 1) {
    log::info(
        "The cores lie on {0} NUMA nodes. --tensor-parallel-size {0} also keeps the cache and experts beside them",
        nodes);
  }
  return make_cpu_device(cpu::choose_kernels(cpu::supported_kernel_sets(), wanted), options, by_memory_node(options));
}

}  // namespace outrider
