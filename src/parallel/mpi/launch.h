#pragma once

#include <optional>

// What mpirun tells a process before any MPI library is loaded.
namespace outrider::parallel::mpi {

struct Launch {
  int rank = 0;
  int ranks = 1;
  int local_rank = 0;
  int local_ranks = 1;
};

// Empty unless Open MPI's mpirun started this process.
std::optional<Launch> read_launch();

// How many of the host's ranks run on this one's cores, which depends on how mpirun has bound them.
int count_on_own_cores(const Launch& launch);
// Whether that binding leaves some of the host's cores to no rank.
bool leaves_cores_idle(const Launch& launch);

}  // namespace outrider::parallel::mpi
