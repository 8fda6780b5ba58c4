outrider_library(parallel
  SOURCES
    channel.cpp
    collectives.cpp
    encoding.cpp
    executor.cpp
    holdings.cpp
    messages.cpp
    mpi/launch.cpp
    mpi/library.cpp
    mpi/world.cpp
    rank.cpp
    ranks.cpp
    sharded_device.cpp
    shards.cpp
    thread_link.cpp
  PUBLIC outrider_device
  PRIVATE ${CMAKE_DL_LIBS})
# Only its header: the library is loaded when mpirun has started the process.
pkg_check_modules(OPEN_MPI REQUIRED ompi-c)
target_include_directories(outrider_parallel SYSTEM PRIVATE ${OPEN_MPI_INCLUDE_DIRS})
set_source_files_properties(ranks.cpp PROPERTIES COMPILE_DEFINITIONS OUTRIDER_VERSION="${PROJECT_VERSION}")
