outrider_library(sampling SOURCES sampler.cpp sampling_rules.cpp validation.cpp vocabulary.cpp PUBLIC outrider_device)
