# The Python tests beside it drive this program.
add_executable(score_probe score_probe.cpp)
target_link_libraries(score_probe PRIVATE outrider_engine outrider_options)
target_compile_options(score_probe PRIVATE -O0)
