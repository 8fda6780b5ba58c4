add_executable(chat_probe chat_probe.cpp)
target_link_libraries(chat_probe PRIVATE outrider_chat)
target_compile_options(chat_probe PRIVATE -O0)
