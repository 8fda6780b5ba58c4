find_package(spdlog REQUIRED)
pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET GLOBAL hwloc>=2.1)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)

outrider_library(base
  SOURCES cache_files.cpp codebook.cpp coded_matrix.cpp dtype.cpp file_identity.cpp files.cpp host.cpp host_files.cpp host_tensor.cpp
    log.cpp own_files.cpp parse_json.cpp progress_bar.cpp settings.cpp text_reader.cpp
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE PkgConfig::hwloc PkgConfig::utf8proc spdlog::spdlog ${CMAKE_DL_LIBS})
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
target_include_directories(outrider_base SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
# Whole models pass through their loops.
set_source_files_properties(codebook.cpp dtype.cpp PROPERTIES COMPILE_OPTIONS -O3)
# A module brings its own log::write, so this must stay an object that the linker can leave out.
set_source_files_properties(log.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
