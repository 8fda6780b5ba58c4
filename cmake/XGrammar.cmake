# XGrammar has no Debian package, and its wheels have no headers, so it is built from its makers' source package. pip
# fetches that, from whichever index it is set up for.
set(OUTRIDER_XGRAMMAR_SOURCE "" CACHE PATH "An unpacked source package of XGrammar, for builds without a network")
set(xgrammar_version 0.2.9)
set(xgrammar_sha256 87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90)

function(fetch_xgrammar folder)
  find_program(OUTRIDER_PIP NAMES pip3 pip)
  if(NOT OUTRIDER_PIP)
    message(FATAL_ERROR "pip is needed to fetch XGrammar. Install the package python3-pip.")
  endif()
  message(STATUS "Fetching XGrammar ${xgrammar_version}")
  file(REMOVE_RECURSE ${folder})
  file(WRITE ${folder}/requirement.txt "xgrammar==${xgrammar_version} --hash=sha256:${xgrammar_sha256}\n")
  # Inside `pip install`, these variables would hide pip from itself.
  execute_process(
    COMMAND ${CMAKE_COMMAND} -E env --unset=PYTHONPATH --unset=PYTHONNOUSERSITE --unset=PIP_BUILD_TRACKER
      ${OUTRIDER_PIP} download --quiet --no-deps --no-binary xgrammar --requirement requirement.txt
    WORKING_DIRECTORY ${folder} RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "XGrammar could not be fetched. Check the network, or set OUTRIDER_XGRAMMAR_SOURCE.")
  endif()
  file(ARCHIVE_EXTRACT INPUT ${folder}/xgrammar-${xgrammar_version}.tar.gz DESTINATION ${folder})
  file(TOUCH ${folder}/${xgrammar_sha256})
endfunction()

set(xgrammar_root ${OUTRIDER_XGRAMMAR_SOURCE})
if(NOT xgrammar_root)
  set(xgrammar_root ${CMAKE_BINARY_DIR}/xgrammar/xgrammar-${xgrammar_version})
  if(NOT EXISTS ${CMAKE_BINARY_DIR}/xgrammar/${xgrammar_sha256})
    fetch_xgrammar(${CMAKE_BINARY_DIR}/xgrammar)
  endif()
endif()

# Its own CMakeLists.txt would force link-time optimization and -Werror on us.
file(GLOB xgrammar_sources ${xgrammar_root}/cpp/*.cc ${xgrammar_root}/cpp/converter_ext/*.cc ${xgrammar_root}/cpp/support/*.cc)
# Only its parsers are used.
list(FILTER xgrammar_sources EXCLUDE REGEX "/(compiled_grammar|earley_parser|grammar_compiler|grammar_matcher|testing)\\.cc$")
add_library(xgrammar STATIC ${xgrammar_sources})
target_include_directories(xgrammar SYSTEM
  PUBLIC ${xgrammar_root}/include ${xgrammar_root}/3rdparty/dlpack/include
  PRIVATE ${xgrammar_root}/3rdparty/picojson)
target_compile_definitions(xgrammar PRIVATE XGRAMMAR_ENABLE_CPPTRACE=0 XGRAMMAR_LOG_CUSTOMIZE=1)
target_compile_options(xgrammar PRIVATE -w $<$<STREQUAL:${OUTRIDER_SANITIZER},address>:-fno-sanitize=all>)
set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 COMPILE_WARNING_AS_ERROR OFF EXPORT_COMPILE_COMMANDS OFF)
# None of it is hot, and it compiles much faster this way.
set_source_files_properties(${xgrammar_sources} PROPERTIES COMPILE_OPTIONS -O1)
