# The device's tests, built for Arm and run under QEMU. Only header-only libraries are used, so none is needed for Arm.
cmake_minimum_required(VERSION 3.25)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -cpu max)
project(outrider_arm LANGUAGES CXX)

set(CMAKE_COMPILE_WARNING_AS_ERROR ON)
set(OUTRIDER_CUDA off CACHE STRING "")
include(../../../cmake/Targets.cmake)
add_compile_definitions(FMT_HEADER_ONLY)
add_compile_options(-Wno-psabi)
add_link_options(-static)

set(base ${OUTRIDER_ROOT}/src/base)
outrider_library(base
  SOURCES host.cpp ${base}/cache_files.cpp ${base}/codebook.cpp ${base}/coded_matrix.cpp ${base}/dtype.cpp
    ${base}/host_files.cpp ${base}/host_tensor.cpp ${base}/log.cpp)
add_subdirectory(${OUTRIDER_ROOT}/src/device device)

set(googletest /usr/src/googletest/googletest)
add_library(gtest STATIC ${googletest}/src/gtest-all.cc ${googletest}/src/gtest_main.cc)
target_include_directories(gtest SYSTEM PUBLIC ${googletest}/include PRIVATE ${googletest})
add_library(GTest::gmock ALIAS gtest)
add_library(GTest::gtest_main ALIAS gtest)

enable_testing()
add_subdirectory(.. tests)
