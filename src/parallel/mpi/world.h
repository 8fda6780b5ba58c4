#pragma once

#include <memory>
#include <vector>

#include "device/link.h"

namespace outrider::parallel::mpi {

// Starts MPI, and makes `count` independent links among mpirun's processes. MPI ends with the last of them, and cannot
// be started again. A rank that falls silent for a few seconds counts as lost.
std::vector<std::unique_ptr<Link>> open_links(int count);

}  // namespace outrider::parallel::mpi
