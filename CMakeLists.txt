cmake_minimum_required(VERSION 3.25)
project(outrider VERSION 0.1.0 LANGUAGES CXX)

option(OUTRIDER_TESTS "Build the tests" OFF)
option(OUTRIDER_PYTHON "Build the Python module" OFF)

include(cmake/CheckPackages.cmake)
include(cmake/Targets.cmake)
include(cmake/Sanitizers.cmake)

find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

# From the bottom up: a folder links only to those before it.
foreach(folder base net media prompts options checkpoint text device parallel cache models lora grammar sampling speculation runner engine quantization server client bench cli)
  add_subdirectory(src/${folder})
endforeach()
add_subdirectory(src/api)

if(OUTRIDER_PYTHON)
  add_subdirectory(python)
endif()

if(OUTRIDER_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
