add_executable(reply_probe reply_probe.cpp)
target_link_libraries(reply_probe PRIVATE outrider_reply)
target_compile_options(reply_probe PRIVATE -O0)
