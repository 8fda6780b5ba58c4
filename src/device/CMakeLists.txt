outrider_library(device
  SOURCES
    open_device.cpp
    step_plan.cpp
    cpu/attention.cpp
    cpu/cache_write.cpp
    cpu/cpu_device.cpp
    cpu/kernel_sets.cpp
    cpu/limits.cpp
    cpu/linear.cpp
    cpu/memory.cpp
    cpu/packed_cache.cpp
    cpu/packed_update.cpp
    cpu/packed_weight.cpp
    cpu/selection.cpp
    cpu/thread_pool.cpp
    cpu/tiled_cache.cpp
  PUBLIC outrider_base)
# Used as a header alone.
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
target_include_directories(outrider_device SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
# The plain loops around the kernels are worth vectorizing too.
target_compile_options(outrider_device PRIVATE -O3)

include(kernels.cmake)
include(module.cmake)
add_subdirectory(cuda)
