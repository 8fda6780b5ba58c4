find_package(yaml-cpp REQUIRED)

outrider_library(options
  SOURCES command_flags.cpp config_file.cpp decisive_options.cpp environment.cpp help.cpp model_names.cpp
    option_index.cpp option_table.cpp parse.cpp reconcile.cpp refusals.cpp values.cpp vllm_options.cpp vllm_variables.cpp
  PUBLIC outrider_base
  PRIVATE yaml-cpp)
