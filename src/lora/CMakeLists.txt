outrider_library(lora
  SOURCES adapter_checks.cpp adapter_config.cpp adapter_files.cpp build_adaptation.cpp fused_experts.cpp
    host_matrix.cpp module_arithmetic.cpp residency.cpp
  PUBLIC outrider_models
  PRIVATE PkgConfig::pcre2)
