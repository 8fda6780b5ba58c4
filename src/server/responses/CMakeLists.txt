target_sources(outrider_server PRIVATE
  request_echo.cpp responses_format.cpp responses_input.cpp responses_request.cpp responses_tools.cpp)
