# The Python tests beside it drive this program.
add_executable(draft_probe draft_probe.cpp)
target_link_libraries(draft_probe PRIVATE outrider_engine outrider_options)
target_compile_options(draft_probe PRIVATE -O0)
