find_package(CURL REQUIRED)

outrider_library(bench
  SOURCES flags.cpp kernels.cpp offline.cpp serving.cpp workload.cpp
  PUBLIC outrider_base
  PRIVATE outrider_engine outrider_options CURL::libcurl)
