find_package(yaml-cpp REQUIRED)

outrider_library(options
  SOURCES command_flags.cpp config_file.cpp help.cpp option_index.cpp option_table.cpp parse.cpp reconcile.cpp
    decisive_options.cpp values.cpp vllm_options.cpp
  PUBLIC outrider_base
  PRIVATE yaml-cpp)
