# The C++ API as one shared library, so that its users need only our headers.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

add_library(outrider_shared SHARED $<TARGET_OBJECTS:outrider_engine> $<TARGET_OBJECTS:outrider_options>)
target_link_libraries(outrider_shared PRIVATE outrider_engine outrider_options INTERFACE nlohmann_json::nlohmann_json)
target_include_directories(outrider_shared INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(outrider_shared INTERFACE cxx_std_20)
target_link_options(outrider_shared PRIVATE ${OUTRIDER_NO_UNDEFINED})
# Structs gain members between releases, so each minor release is a binary interface of its own.
set_target_properties(outrider_shared PROPERTIES
  OUTPUT_NAME outrider EXPORT_NAME outrider
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/outrider)
write_basic_package_version_file(outrider-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS outrider)
install(TARGETS outrider_shared EXPORT outrider-targets)
install(EXPORT outrider-targets NAMESPACE outrider:: DESTINATION ${package_folder})
install(FILES outrider-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/outrider-config-version.cmake DESTINATION ${package_folder})
install(DIRECTORY ${OUTRIDER_ROOT}/include/outrider TYPE INCLUDE)
