# The Python tests beside it drive this program.
add_executable(checkpoint_probe probe.cpp)
target_link_libraries(checkpoint_probe PRIVATE outrider_checkpoint)
