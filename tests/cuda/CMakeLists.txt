add_subdirectory(emulator)

# The CUDA module again, from the same sources, for the emulator.
set(device_folder ${OUTRIDER_ROOT}/src/device/cuda)
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${device_folder}/*.cu)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${device_folder}/*.cpp)
if(kernels)
  outrider_cuda_module(outrider_cuda_emulated ${sources} ${kernels})
  emulate_cuda(outrider_cuda_emulated ${kernels})
  add_dependencies(outrider_cuda_emulated cublaslt_emulated nccl_emulated)
endif()

set(planned_kernels ${device_folder}/kernels/attention_mma.cu ${device_folder}/kernels/matmul_mma.cu)
outrider_test(cuda_device SOURCES device_test.cpp launch_test.cpp matmul_plan_test.cpp
  ${device_folder}/attention_schedule.cpp ${device_folder}/packed_weight.cpp ${planned_kernels}
  LIBRARIES outrider_device)
emulate_cuda(cuda_device_test device_test.cpp ${planned_kernels})
target_compile_definitions(cuda_device_test PRIVATE EMULATED_MODULE="$<TARGET_FILE:outrider_cuda_emulated>")
add_dependencies(cuda_device_test outrider_cuda_emulated)

set(queue_sources
  dispatcher driver_gate graph_cache heap nccl_communicator nccl_library nccl_link nccl_start queue staging status
  step_graphs)
list(TRANSFORM queue_sources REPLACE ".+" ${device_folder}/\\0.cpp)
outrider_test(cuda_queue SOURCES queue_test.cpp ${queue_sources} LIBRARIES outrider_parallel ${CMAKE_DL_LIBS})
outrider_batch_sources(cuda_queue_test)
emulate_cuda(cuda_queue_test queue_test.cpp)
target_compile_definitions(cuda_queue_test PRIVATE EMULATED_NCCL="$<TARGET_FILE:nccl_emulated>")
add_dependencies(cuda_queue_test nccl_emulated)
