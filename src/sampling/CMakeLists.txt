outrider_library(sampling
  SOURCES sampler.cpp sampling_rules.cpp thinking_budget.cpp validation.cpp vocabulary.cpp
  PUBLIC outrider_device outrider_grammar)
