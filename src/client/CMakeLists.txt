outrider_library(client
  SOURCES client.cpp event_reader.cpp local_client.cpp remote_client.cpp transfer.cpp
  PUBLIC outrider_base outrider_net
  PRIVATE outrider_server)
