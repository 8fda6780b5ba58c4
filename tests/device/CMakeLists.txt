outrider_test(device
  SOURCES conformance_test.cpp kernel_choice_test.cpp linear_tasks_test.cpp thread_pool_test.cpp
  LIBRARIES outrider_device)

# The AVX-512 kernels with their instructions written out in C++, so that any machine can test them.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(emulated -O0 -Wno-psabi -include ${CMAKE_CURRENT_SOURCE_DIR}/emulated_avx512.h -DOUTRIDER_AVX512)
  foreach(kind float integer)
    add_cpu_kernels(device_test ${kind} emulated_avx512 ${emulated})
    add_cpu_kernels(device_test ${kind} emulated_bf16_vnni ${emulated} -DOUTRIDER_BF16 -DOUTRIDER_VNNI)
  endforeach()
  add_cpu_kernels(device_test amx emulated_amx ${emulated} -DOUTRIDER_BF16 -DOUTRIDER_VNNI
    "SHELL:-include ${CMAKE_CURRENT_SOURCE_DIR}/emulated_amx.h"
    -DOUTRIDER_VECTOR_FLOATS=emulated_bf16_vnni -DOUTRIDER_VECTOR_INTEGERS=emulated_bf16_vnni)
  target_sources(device_test PRIVATE amx_model.cpp amx_test.cpp)
  set_source_files_properties(amx_model.cpp PROPERTIES COMPILE_OPTIONS -O3)
endif()
