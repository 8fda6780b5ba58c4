#include "parallel/mpi/library.h"

#include <dlfcn.h>

#include "base/error.h"

namespace outrider::parallel::mpi {
namespace {

// Open MPI has kept this binary interface since version 3.
constexpr const char* kFile = "libmpi.so.40";

}  // namespace

Library::Library() {
  // Its plugins look for its symbols among the global ones.
  void* file = dlopen(kFile, RTLD_NOW | RTLD_GLOBAL);
  if (file == nullptr) {
    fail("ranks under mpirun need Open MPI's library ({}); install openmpi-bin, or add it to LD_LIBRARY_PATH",
         dlerror());
  }
  const auto find = [file]<typename Pointer>(Pointer& pointer, const char* name) {
    pointer = reinterpret_cast<Pointer>(dlsym(file, name));
    if (pointer == nullptr) fail("{} has no {}; install Open MPI 4 or later", kFile, name);
  };
  find(is_started, "MPI_Initialized");
  find(init_thread, "MPI_Init_thread");
  find(finalize, "MPI_Finalize");
  find(set_error_handler, "MPI_Comm_set_errhandler");
  find(error_string, "MPI_Error_string");
  find(start_sending, "MPI_Isend");
  find(start_receiving, "MPI_Irecv");
  find(test_all, "MPI_Testall");
  find(cancel, "MPI_Cancel");
  find(free_request, "MPI_Request_free");
  find(probe, "MPI_Iprobe");
  find(receive, "MPI_Recv");
  // mpi.h defines its constants as the addresses of these.
  find(world, "ompi_mpi_comm_world");
  find(byte, "ompi_mpi_byte");
  find(errors_return, "ompi_mpi_errors_return");
}

}  // namespace outrider::parallel::mpi
