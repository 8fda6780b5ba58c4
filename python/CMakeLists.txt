find_package(Python 3.10 COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
if(NOT Python_FOUND)
  message(FATAL_ERROR "Python's headers are missing. Install the package python3-dev.")
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS
  bindings/engine.cpp bindings/mailbox.cpp bindings/module.cpp bindings/options.cpp bindings/outputs.cpp
  bindings/pooling.cpp bindings/replies.cpp bindings/sampling.cpp bindings/text.cpp bindings/training.cpp
  bindings/weights.cpp)
target_include_directories(_core PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(_core PRIVATE outrider_engine outrider_options outrider_prompts outrider_reply)
# Other extensions in the process, such as PyTorch, have their own fmt.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
foreach(library nanobind-static nanobind-static-abi3)
  if(TARGET ${library})
    set_target_properties(${library} PROPERTIES EXPORT_COMPILE_COMMANDS OFF COMPILE_WARNING_AS_ERROR OFF)
  endif()
endforeach()

install(TARGETS _core LIBRARY DESTINATION outrider COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS outrider RUNTIME DESTINATION outrider/bin COMPONENT python EXCLUDE_FROM_ALL)

# With this folder of the build on PYTHONPATH, the package runs from the sources.
set(package ${CMAKE_CURRENT_BINARY_DIR}/outrider)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/bin SYMBOLIC)
file(CREATE_LINK ${CMAKE_BINARY_DIR}/lib ${package}/lib SYMBOLIC)
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/outrider outrider/*)
foreach(entry ${entries})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/outrider/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
