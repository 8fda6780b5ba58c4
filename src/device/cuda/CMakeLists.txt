set(OUTRIDER_CUDA auto CACHE STRING "Whether to build the CUDA module: on, off, or auto for wherever nvcc is found")
set(OUTRIDER_CUDA_ARCHITECTURES "" CACHE STRING "The compute capabilities to compile for, in place of the usual ones")

# Whichever modules this build has, for the scripts that cannot know.
add_custom_target(outrider_modules)

string(TOLOWER ${OUTRIDER_CUDA} wanted)
if(NOT wanted)
  return()
elseif(wanted STREQUAL auto)
  find_package(CUDAToolkit 12 QUIET)
  if(NOT CUDAToolkit_FOUND)
    message(STATUS "The CUDA module is left out, as there is no nvcc 12 or later")
    return()
  endif()
else()
  find_package(CUDAToolkit 12 REQUIRED)
endif()

set(flags -std=c++20 -O3 --expt-relaxed-constexpr -ccbin ${CMAKE_CXX_COMPILER}
  -I${OUTRIDER_ROOT}/src -I${OUTRIDER_ROOT}/include
  # No implicit fused multiply-add, for the same reason as on the CPU.
  --fmad=false -Xcompiler=-fPIC,-ffp-contract=off,-Wall,-Wextra,-Wno-missing-field-initializers -Xptxas=--warn-on-spills)
if(CMAKE_COMPILE_WARNING_AS_ERROR)
  list(APPEND flags -Werror=all-warnings)
endif()
set(architectures ${OUTRIDER_CUDA_ARCHITECTURES})
if(NOT architectures)
  set(architectures 75 80 89 90)
  # A build for tests saves the time, and runs on Blackwell through PTX.
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8 AND NOT OUTRIDER_TESTS)
    list(APPEND architectures 100 120)
  endif()
endif()
list(TRANSFORM architectures REPLACE "^90a$" 90)
list(SORT architectures COMPARE NATURAL)
list(TRANSFORM architectures REPLACE .+ -gencode=arch=compute_\\0,code=sm_\\0 OUTPUT_VARIABLE targets)
# The driver of a later GPU compiles PTX. That of 12.0 would leave out capability 11.0, and uses nothing that 9.0 lacks.
list(GET architectures -1 virtual)
if(90 IN_LIST architectures)
  set(virtual 90)
endif()
list(APPEND flags -gencode=arch=compute_${virtual},code=compute_${virtual})

# nvcc is called directly. Enabling CUDA as a language would add seconds to every first start, with or without a GPU,
# and CMake 3.25.1 cannot ask it for C++20.
if(CCACHE)
  set(launcher ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${OUTRIDER_ROOT} ${CCACHE})
endif()
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cu)
set(objects "")
foreach(kernel ${kernels})
  string(REPLACE / _ object ${kernel}.o)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${object})
  set(own_targets ${targets})
  # Only sm_90a has wgmma. It shares no PTX with later GPUs, so it costs a file another compilation.
  if(kernel STREQUAL kernels/matmul_mma.cu)
    list(TRANSFORM own_targets REPLACE _90 _90a)
  endif()
  add_custom_command(OUTPUT ${object}
    COMMAND ${launcher} ${CUDAToolkit_NVCC_EXECUTABLE} ${flags} ${own_targets} -MD -MT ${object} -MF ${object}.d
      -c ${CMAKE_CURRENT_SOURCE_DIR}/${kernel} -o ${object}
    DEPENDS ${kernel} DEPFILE ${object}.d COMMENT "Building CUDA object ${kernel}" VERBATIM)
  list(APPEND objects ${object})
endforeach()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
outrider_cuda_module(outrider_cuda ${sources} ${objects})
# With the runtime inside it, the module needs nothing of NVIDIA's but the driver.
target_link_libraries(outrider_cuda PRIVATE CUDA::cudart_static)
add_dependencies(outrider_modules outrider_cuda)
# It takes minutes, and most tests have no use for it.
set_target_properties(outrider_cuda PROPERTIES EXCLUDE_FROM_ALL ${OUTRIDER_TESTS})

install(TARGETS outrider_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} OPTIONAL)
install(TARGETS outrider_cuda LIBRARY DESTINATION outrider/lib COMPONENT python EXCLUDE_FROM_ALL OPTIONAL)
