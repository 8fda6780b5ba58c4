find_package(CURL REQUIRED)

outrider_library(client
  SOURCES client.cpp curl_request.cpp event_reader.cpp local_client.cpp remote_client.cpp transfer.cpp
  PUBLIC outrider_base
  PRIVATE outrider_server CURL::libcurl)
