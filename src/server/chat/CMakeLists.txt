target_sources(outrider_server PRIVATE chat_prompt.cpp chat_request.cpp)
