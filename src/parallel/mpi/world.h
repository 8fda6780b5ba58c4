#pragma once

#include <memory>
#include <vector>

#include "device/link.h"

namespace outrider::parallel::mpi {

// Makes `count` independent links among mpirun's processes, numbered from `first`. One engine's may exist at a time. A
// rank that falls silent for a few seconds counts as lost. MPI starts with the first call, and when the first rank's
// process exits, so do the others.
std::vector<std::unique_ptr<Link>> open_links(int first, int count);

}  // namespace outrider::parallel::mpi
