#pragma once

#define OMPI_SKIP_MPICXX
#include <mpi.h>

namespace outrider::parallel::mpi {

// Open MPI, loaded at run time so that a program with one rank neither needs nor starts it.
struct Library {
  // Throws Error if it is not installed.
  Library();

  decltype(&MPI_Initialized) is_started;
  decltype(&MPI_Init_thread) init_thread;
  decltype(&MPI_Finalize) finalize;
  decltype(&MPI_Comm_set_errhandler) set_error_handler;
  decltype(&MPI_Error_string) error_string;
  decltype(&MPI_Isend) start_sending;
  decltype(&MPI_Irecv) start_receiving;
  decltype(&MPI_Testall) test_all;
  decltype(&MPI_Cancel) cancel;
  decltype(&MPI_Request_free) free_request;
  decltype(&MPI_Iprobe) probe;
  decltype(&MPI_Recv) receive;

  MPI_Comm world;
  MPI_Datatype byte;
  MPI_Errhandler errors_return;
};

}  // namespace outrider::parallel::mpi
