find_package(CURL 7.66 REQUIRED)

outrider_library(net
  SOURCES http_client.cpp public_address.cpp url.cpp
  PUBLIC outrider_base
  PRIVATE CURL::libcurl)
