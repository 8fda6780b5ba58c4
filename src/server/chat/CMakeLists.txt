target_sources(outrider_server PRIVATE
  call_counter.cpp call_ids.cpp chat_format.cpp chat_prompt.cpp chat_request.cpp reply_options.cpp reply_parsing.cpp
  strict_tools.cpp tool_choice.cpp tool_schemas.cpp)
target_link_libraries(outrider_server PRIVATE outrider_grammar outrider_reply)
