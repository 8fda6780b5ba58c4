set(conformance
  attention_checks.cpp attention_layer.cpp code_checks.cpp draft_checks.cpp expert_checks.cpp
  linear_checks.cpp matrix.cpp pass_checks.cpp recurrence_checks.cpp reference_selection.cpp
  row_checks.cpp selection_checks.cpp storage.cpp suite.cpp trial.cpp update_checks.cpp weight_checks.cpp)
list(APPEND conformance paged_layer.cpp sparse_checks.cpp stream_checks.cpp)
list(TRANSFORM conformance PREPEND conformance/)
add_library(outrider_conformance OBJECT ${conformance})
target_link_libraries(outrider_conformance PRIVATE outrider_base)
outrider_batch_sources(outrider_conformance)
# Optimizing the checks any further would only lengthen the first build.
target_compile_options(outrider_conformance PRIVATE -Og)
set_source_files_properties(conformance/matrix.cpp PROPERTIES COMPILE_OPTIONS -O2)

outrider_library(device
  SOURCES
    $<TARGET_OBJECTS:outrider_conformance>
    buffer_plan.cpp
    dummy_device.cpp
    find_gpus.cpp
    forward_batch.cpp
    history.cpp
    open_device.cpp
    open_gpu.cpp
    packed_cache.cpp
    paneled_weight.cpp
    per_head.cpp
    quantizer.cpp
    recurrence.cpp
    sections.cpp
    thread_pool.cpp
    cpu/attention.cpp
    cpu/attention_plan.cpp
    cpu/cache_write.cpp
    cpu/convolution.cpp
    cpu/cpu_device.cpp
    cpu/experts.cpp
    cpu/kernel_choice.cpp
    cpu/kernel_sets.cpp
    cpu/latent_tiles.cpp
    cpu/limits.cpp
    cpu/linear.cpp
    cpu/linear_tasks.cpp
    cpu/memory.cpp
    cpu/packed_update.cpp
    cpu/packed_weight.cpp
    cpu/paged_tensors.cpp
    cpu/per_head.cpp
    cpu/row_operations.cpp
    cpu/scan.cpp
    cpu/selection.cpp
    cpu/sparse_attention.cpp
    cpu/streams.cpp
    cpu/tiled_cache.cpp
  PUBLIC outrider_base
  PRIVATE ${CMAKE_DL_LIBS})
# The tests for Arm link without the parts of base that these need.
set_source_files_properties(open_device.cpp open_gpu.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Used as a header alone.
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
target_include_directories(outrider_device SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
# The plain loops around the kernels are worth vectorizing too.
target_compile_options(outrider_device PRIVATE -O3)

include(kernels.cmake)
include(GNUInstallDirs)
include(module.cmake)
set_property(SOURCE find_gpus.cpp PROPERTY COMPILE_DEFINITIONS
  OUTRIDER_DEVICE_INTERFACE="${OUTRIDER_DEVICE_INTERFACE}" OUTRIDER_LIBRARY_FOLDER="${CMAKE_INSTALL_LIBDIR}")
add_subdirectory(cuda)
