outrider_library(bench
  SOURCES flags.cpp kernels.cpp offline.cpp serving.cpp workload.cpp
  PUBLIC outrider_base outrider_client
  PRIVATE outrider_engine outrider_options)
