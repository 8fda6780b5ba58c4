outrider_test(device
  SOURCES conformance_test.cpp thread_pool_test.cpp
  LIBRARIES outrider_device)

# The AVX-512 kernels with their instructions written out in C++, so that any machine can test them.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(emulated -O0 -Wno-psabi -include ${CMAKE_CURRENT_SOURCE_DIR}/emulated_avx512.h -DOUTRIDER_AVX512)
  foreach(kind float integer)
    add_cpu_kernels(device_test ${kind} emulated_avx512 ${emulated})
    add_cpu_kernels(device_test ${kind} emulated_bf16_vnni ${emulated} -DOUTRIDER_BF16 -DOUTRIDER_VNNI)
  endforeach()
endif()
