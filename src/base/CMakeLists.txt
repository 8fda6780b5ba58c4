find_package(spdlog REQUIRED)

outrider_library(base
  SOURCES dtype.cpp files.cpp host_tensor.cpp log.cpp
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE spdlog::spdlog)
