#include "base/host.h"

#include <fmt/core.h>
#include <hwloc.h>
#include <sched.h>
#include <strings.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <memory>
#include <thread>

#include "base/host_files.h"

namespace outrider {
namespace {

// hwloc's plugins load X11, OpenCL and XML libraries, and only this variable stops them. It is set before main,
// since setenv is unsafe once there are threads.
[[maybe_unused]] const int kPluginsDisabled = setenv("HWLOC_PLUGINS_PATH", "", /*replace=*/0);

// For each object of a type, its CPUs in the calling thread's affinity mask, which new threads inherit. Objects with
// none are left out, and so is everything if the topology is unknown.
std::vector<std::vector<int>> usable_cpus_by(hwloc_obj_type_t type) {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) return {};
  const std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)> owner(topology, hwloc_topology_destroy);
  hwloc_topology_set_all_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
  hwloc_topology_set_type_filter(topology, HWLOC_OBJ_CORE, HWLOC_TYPE_FILTER_KEEP_ALL);
  // The x86 component would move this thread to every CPU in turn, to learn what sysfs already says.
  hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
  if (hwloc_topology_load(topology) != 0) return {};

  const std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)> mask(hwloc_bitmap_alloc(), hwloc_bitmap_free);
  if (hwloc_get_cpubind(topology, mask.get(), HWLOC_CPUBIND_THREAD) != 0) hwloc_bitmap_fill(mask.get());
  const int depth = hwloc_get_type_or_below_depth(topology, type);  // Some sandboxes show only threads.
  std::vector<std::vector<int>> groups;
  for (hwloc_obj_t object = hwloc_get_obj_by_depth(topology, depth, 0); object != nullptr;
       object = object->next_cousin) {
    std::vector<int> cpus;
    for (int cpu = hwloc_bitmap_first(object->cpuset); cpu != -1; cpu = hwloc_bitmap_next(object->cpuset, cpu)) {
      if (hwloc_bitmap_isset(mask.get(), cpu) != 0) cpus.push_back(cpu);
    }
    if (!cpus.empty()) groups.push_back(std::move(cpus));
  }
  return groups;
}

std::optional<std::int64_t> address_space_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur > std::numeric_limits<std::int64_t>::max()) {
    return std::nullopt;
  }
  return static_cast<std::int64_t>(limit.rlim_cur);
}

}  // namespace

int usable_cores() {
  const auto physical = static_cast<unsigned>(usable_cpus_by(HWLOC_OBJ_CORE).size());
  const double cores = physical > 0 ? physical : std::thread::hardware_concurrency();
  return std::max(1, static_cast<int>(std::min(cores, read_cpu_quota("/").value_or(cores))));
}

std::vector<std::vector<int>> memory_nodes() { return usable_cpus_by(HWLOC_OBJ_NUMANODE); }

void confine_thread(const std::vector<int>& cpus) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int cpu : cpus) CPU_SET(cpu, &set);
  sched_setaffinity(0, sizeof set, &set);
}

HostMemory host_memory() { return read_memory("/", address_space_limit()); }

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

bool environment_flag(const char* name) {
  constexpr std::array kTrue{"1", "on", "yes", "true"};
  const std::string value = environment(name).value_or("");
  return std::any_of(kTrue.begin(), kTrue.end(),
                     [&](const char* word) { return strcasecmp(value.c_str(), word) == 0; });
}

std::string describe_bytes(std::int64_t bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  constexpr double kRoundsToNextUnit = 1023.95;
  auto value = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; std::abs(value) >= kRoundsToNextUnit; ++unit) value /= 1024;
  return fmt::format("{:.{}f} {}", value, unit == 0 ? 0 : 1, kUnits.at(unit));
}

}  // namespace outrider
