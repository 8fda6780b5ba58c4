find_package(Boost 1.81 CONFIG REQUIRED COMPONENTS context)

set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
# AddressSanitizer cannot follow a switch between fibers.
add_compile_options(-fno-sanitize=all)

add_library(cudart_emulated SHARED
  runtime/arena.cpp
  runtime/block.cpp
  runtime/copy_api.cpp
  runtime/device_api.cpp
  runtime/driver.cpp
  runtime/graph_api.cpp
  runtime/intrinsics.cpp
  runtime/launch_api.cpp
  runtime/memory_api.cpp
  runtime/mma.cpp
  runtime/settings.cpp
  runtime/signals.cpp
  runtime/stream_api.cpp
  runtime/symbols.cpp
  runtime/tensor_core.cpp
  runtime/tensor_sums.cpp
  runtime/wgmma.cpp)
target_include_directories(cudart_emulated PUBLIC include .)
target_link_libraries(cudart_emulated PUBLIC Boost::context fmt::fmt Threads::Threads PRIVATE ${CMAKE_DL_LIBS})
# Its signal handler must outlive the module that loaded it.
target_link_options(cudart_emulated PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
set_source_files_properties(runtime/mma.cpp runtime/tensor_core.cpp runtime/tensor_sums.cpp runtime/wgmma.cpp
  PROPERTIES COMPILE_OPTIONS "-O3;-fno-strict-aliasing")

add_library(nccl_emulated SHARED nccl.cpp)
target_link_libraries(nccl_emulated PRIVATE cudart_emulated)
add_library(cublaslt_emulated SHARED cublaslt.cpp)
target_link_libraries(cublaslt_emulated PRIVATE cudart_emulated)

# emulate_cuda(TARGET KERNELS...) builds the target against the emulator. KERNELS are its sources with device code.
function(emulate_cuda target)
  target_include_directories(${target} BEFORE PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/include)
  target_link_libraries(${target} PRIVATE cudart_emulated)
  set(options -fno-strict-aliasing -Wno-unknown-pragmas -fno-sanitize=all -fsanitize=alignment
    -fno-sanitize-recover=alignment)
  set_source_files_properties(${ARGN} PROPERTIES
    LANGUAGE CXX COMPILE_DEFINITIONS __CUDA_ARCH__=800 COMPILE_OPTIONS "${options}")
endfunction()

# These hold none of the product's code, and some of the emulator's checks need GCC.
if(OUTRIDER_SANITIZER)
  return()
endif()
set(kernels tests/driver_test.cpp tests/kernel_test.cpp tests/mma_test.cpp tests/wgmma_test.cpp)
outrider_test(cuda_emulator SOURCES ${kernels} tests/nccl_capture_test.cpp LIBRARIES nccl_emulated)
emulate_cuda(cuda_emulator_test ${kernels})
target_include_directories(cuda_emulator_test PRIVATE ${OUTRIDER_ROOT}/src)
include(tests/lane_layouts.cmake)
