outrider_library(device
  SOURCES
    open_device.cpp
    step_plan.cpp
    cpu/attention.cpp
    cpu/cache_write.cpp
    cpu/cpu_device.cpp
    cpu/kernel_sets.cpp
    cpu/linear.cpp
    cpu/memory.cpp
    cpu/packed_weight.cpp
    cpu/selection.cpp
    cpu/thread_pool.cpp
    cpu/tiled_cache.cpp
  PUBLIC outrider_base)
# The plain loops around the kernels are worth vectorizing too.
target_compile_options(outrider_device PRIVATE -O3)

# Compiles the kernels for one instruction set, into the namespace of that name.
function(add_cpu_kernels isa)
  add_library(outrider_kernels_${isa} OBJECT cpu/kernels/kernels.cpp)
  target_include_directories(outrider_kernels_${isa} PRIVATE ${OUTRIDER_ROOT}/src)
  target_compile_definitions(outrider_kernels_${isa} PRIVATE OUTRIDER_ISA=${isa})
  target_compile_options(outrider_kernels_${isa} PRIVATE -O2 -fno-math-errno ${ARGN})
  target_sources(outrider_device PRIVATE $<TARGET_OBJECTS:outrider_kernels_${isa}>)
endfunction()

add_cpu_kernels(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  add_cpu_kernels(avx2 ${avx2})
  add_cpu_kernels(avx512 ${avx512})
  add_cpu_kernels(avx512_bf16 ${avx512} -mavx512bf16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_cpu_kernels(neon -DOUTRIDER_NEON)
endif()
