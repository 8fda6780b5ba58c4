#include "parallel/mpi/launch.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>

#include "base/host.h"

namespace outrider::parallel::mpi {
namespace {

int number_or(const char* variable, int fallback) {
  const std::string text = environment(variable).value_or("");
  std::from_chars(text.data(), text.data() + text.size(), fallback);
  return fallback;
}

int cpus_of(pid_t process) {
  cpu_set_t set;
  return sched_getaffinity(process, sizeof set, &set) == 0 ? CPU_COUNT(&set) : 0;
}

}  // namespace

std::optional<Launch> read_launch() {
  const int ranks = number_or("OMPI_COMM_WORLD_SIZE", 0);
  if (ranks == 0) return {};
  return Launch{number_or("OMPI_COMM_WORLD_RANK", 0), ranks, number_or("OMPI_COMM_WORLD_LOCAL_RANK", 0),
                number_or("OMPI_COMM_WORLD_LOCAL_SIZE", 1)};
}

// The parent is mpirun or its daemon, which may use all the cores that the host's ranks divide.
int count_on_own_cores(const Launch& launch) {
  const int own = std::max(cpus_of(0), 1);
  const int all = std::max(cpus_of(getppid()), own);
  return std::max((launch.local_ranks * own + all - 1) / all, 1);
}

bool leaves_cores_idle(const Launch& launch) { return launch.local_ranks * cpus_of(0) < cpus_of(getppid()); }

}  // namespace outrider::parallel::mpi
