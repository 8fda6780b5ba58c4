# The test of the lane layouts against CuTe, whose headers need those of the CUDA toolkit.
if(NOT TARGET outrider_cuda)
  return()
endif()
find_package(CUDAToolkit REQUIRED)

set(OUTRIDER_CUTLASS_INCLUDE "" CACHE PATH "The include folder of CUTLASS, for builds without a network")
set(cutlass_version 4.2.0.0)
set(cutlass_sha256 f9599ada45c7bcb6bf53f7d3f0a7d154183e53451c01bfa59eecd37dd4a693f6)

# NVIDIA's wheel has the headers. Installing it would also bring SciPy and CUDA's Python bindings.
function(fetch_cutlass folder)
  find_program(OUTRIDER_PIP NAMES pip3 pip REQUIRED)
  message(STATUS "Fetching CUTLASS ${cutlass_version}")
  file(REMOVE_RECURSE ${folder})
  file(WRITE ${folder}/requirement.txt "nvidia-cutlass==${cutlass_version} --hash=sha256:${cutlass_sha256}\n")
  execute_process(COMMAND ${OUTRIDER_PIP} download --quiet --no-deps --requirement requirement.txt
    WORKING_DIRECTORY ${folder} RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "CUTLASS could not be fetched. Check the network, or set OUTRIDER_CUTLASS_INCLUDE.")
  endif()
  file(ARCHIVE_EXTRACT INPUT ${folder}/nvidia_cutlass-${cutlass_version}-py3-none-any.whl DESTINATION ${folder}
    PATTERNS cutlass_library/source/include)
  file(TOUCH ${folder}/${cutlass_sha256})
endfunction()

set(cutlass_include ${OUTRIDER_CUTLASS_INCLUDE})
if(NOT cutlass_include)
  set(cutlass_include ${CMAKE_BINARY_DIR}/cutlass/cutlass_library/source/include)
  if(NOT EXISTS ${CMAKE_BINARY_DIR}/cutlass/${cutlass_sha256})
    fetch_cutlass(${CMAKE_BINARY_DIR}/cutlass)
  endif()
endif()

outrider_test(cuda_lane_layouts SOURCES tests/lane_layouts_test.cpp)
target_include_directories(cuda_lane_layouts_test PRIVATE ${OUTRIDER_ROOT}/src)
# CUDA 13 moved libcu++ into cccl.
list(TRANSFORM CUDAToolkit_INCLUDE_DIRS APPEND /cccl OUTPUT_VARIABLE cccl_include)
target_include_directories(cuda_lane_layouts_test
  SYSTEM PRIVATE ${cutlass_include} ${CUDAToolkit_INCLUDE_DIRS} ${cccl_include})
