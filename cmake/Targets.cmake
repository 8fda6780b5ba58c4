# Compiler settings, and the two kinds of target that the tree is made of.
get_filename_component(OUTRIDER_ROOT ${CMAKE_CURRENT_LIST_DIR} DIRECTORY)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The same objects go into the program, the shared library and the Python module.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-fno-semantic-interposition)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)

# No implicit fused multiply-add: the compiler would round a loop's body and its tail differently.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)
# GCC 12 reports false overlaps inside std::string at -O2 (GCC bug 105329).
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)

# For shared libraries.
set(OUTRIDER_NO_UNDEFINED LINKER:--no-undefined)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${OUTRIDER_ROOT} ${CCACHE})
endif()

# Most of a small file's time goes to the templates that it shares with its neighbours, so compiling them together is
# about three times as quick. Names that are private to a file must therefore differ within a target.
option(OUTRIDER_UNITY "Compile a target's sources in batches" ON)
function(outrider_batch_sources target)
  if(NOT OUTRIDER_UNITY)
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 16)
  # GCC takes a source that a batch includes for a header.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
endfunction()

# outrider_library(NAME SOURCES ... [PUBLIC libraries...] [PRIVATE libraries...]) defines outrider_NAME.
function(outrider_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(outrider_${name} STATIC ${ARG_SOURCES})
  target_include_directories(outrider_${name} PUBLIC ${OUTRIDER_ROOT}/src ${OUTRIDER_ROOT}/include)
  target_link_libraries(outrider_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
  outrider_batch_sources(outrider_${name})
endfunction()

# outrider_test(NAME SOURCES ... LIBRARIES ...) defines the GoogleTest program NAME_test.
function(outrider_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name}_test ${ARG_SOURCES})
  target_include_directories(${name}_test PRIVATE ${OUTRIDER_ROOT}/tests)
  target_link_libraries(${name}_test PRIVATE ${ARG_LIBRARIES} GTest::gmock GTest::gtest_main)
  # Assertion macros are slow to optimize, and the code under test is in the libraries.
  target_compile_options(${name}_test PRIVATE -O0)
  add_test(NAME ${name} COMMAND ${name}_test)
endfunction()
